heapsight::install!();

fn main() {
    workloads::run();
}
