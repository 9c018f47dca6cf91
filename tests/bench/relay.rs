//! An upper bound on any broker's speed: copies a publisher's bytes to every subscriber unparsed.
//!
//! It answers only what an MQTT client needs to get started, so it serves one publisher at QoS 0.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Mutex;
use std::{env, thread};

static SUBSCRIBERS: Mutex<Vec<TcpStream>> = Mutex::new(Vec::new());

fn main() -> io::Result<()> {
    let listener = TcpListener::bind(env::args().nth(1).expect("usage: relay HOST:PORT"))?;
    for stream in listener.incoming() {
        let stream = stream?;
        thread::spawn(|| serve(stream));
    }
    Ok(())
}

fn serve(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut buffer = vec![0; 256 * 1024];
    // These packets are short, so their lengths take one byte.
    loop {
        stream.read_exact(&mut buffer[..2])?;
        if buffer[0] == 0x30 {
            break;
        }
        let end = 2 + usize::from(buffer[1]);
        stream.read_exact(&mut buffer[2..end])?;
        match buffer[..end] {
            [0x10, ..] => stream.write_all(&[0x20, 2, 0, 0])?,
            [0xC0, ..] => stream.write_all(&[0xD0, 0])?,
            [0x82, _, high, low, ..] => {
                SUBSCRIBERS.lock().unwrap().push(stream.try_clone()?);
                stream.write_all(&[0x90, 3, high, low, 0])?;
            }
            _ => return stream.shutdown(Shutdown::Both),
        }
    }
    let mut len = 2;
    while len > 0 {
        SUBSCRIBERS.lock().unwrap().retain_mut(|other| other.write_all(&buffer[..len]).is_ok());
        len = stream.read(&mut buffer)?;
        if buffer[..len] == [0xE0, 0] {
            break;
        }
    }
    Ok(())
}
