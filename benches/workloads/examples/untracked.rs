fn main() {
    workloads::run();
}
