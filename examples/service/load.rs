//! `load PORT SECONDS` asks the service on loopback for products, as fast as it answers, and prints
//! how that went. One request in fifty is for a product that it does not have.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

const CONNECTIONS: usize = 16;
const LONGEST_SECONDS: u16 = 600;

fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Result<Vec<u16>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let Ok(&[port, seconds @ 1..=LONGEST_SECONDS]) = numbers.as_deref() else {
        return Err(format!("usage: load PORT SECONDS, for 1 to {LONGEST_SECONDS} seconds").into());
    };
    let start = Instant::now();
    let end = start + Duration::from_secs(seconds.into());
    let clients = [(); CONNECTIONS].map(|()| thread::spawn(move || client(port, end)));
    let mut waits = Vec::new();
    for client in clients {
        waits.extend(client.join().expect("a client does not panic")?);
    }
    let per_second = waits.len() as f64 / start.elapsed().as_secs_f64();
    waits.sort_unstable();
    let percentile = |rank: usize| waits[(waits.len() - 1) * rank / 100].as_micros() as u64;
    let figures = json!({
        "requests": waits.len(),
        "per_second": per_second.round(),
        "median_us": percentile(50),
        "p99_us": percentile(99),
        "longest_us": percentile(100),
    });
    println!("{figures}");
    Ok(())
}

/// Returns how long each answer took.
fn client(port: u16, end: Instant) -> io::Result<Vec<Duration>> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    let (mut answers, mut waits) = (BufReader::new(&stream), Vec::new());
    while waits.is_empty() || Instant::now() < end {
        let id = waits.len() * 979 % 1000;
        let request = format!("GET /products/{id} HTTP/1.1\r\nhost: localhost\r\n\r\n");
        let start = Instant::now();
        (&stream).write_all(request.as_bytes())?;
        read_answer(&mut answers)?;
        waits.push(start.elapsed());
    }
    Ok(waits)
}

fn read_answer(input: &mut impl BufRead) -> io::Result<()> {
    let (mut line, mut length) = (String::new(), 0);
    input.read_line(&mut line)?;
    if !matches!(line.split(' ').nth(1), Some("200" | "404")) {
        return Err(io::Error::other(format!("the service answered {line:?}")));
    }
    while !line.trim().is_empty() {
        line.clear();
        input.read_line(&mut line)?;
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    io::copy(&mut input.take(length), &mut io::sink()).map(drop)
}
