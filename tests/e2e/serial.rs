//! The serial listener, on pseudo-terminals.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use motemq_client::Client;
use motemq_client::device::{DatagramClient, Serial};
use motemq_client::sans_io::{Config, Publication};
use motemq_test_support::harness::*;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

/// Makes a terminal whose device is at `path`, and returns its far end.
fn plug_in(path: &Path) -> File {
    let far_end = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&far_end).and(unlockpt(&far_end)).and(fcntl_setfl(&far_end, OFlags::NONBLOCK)).unwrap();
    symlink(ptsname(&far_end, []).unwrap().to_str().unwrap(), path).unwrap();
    far_end.into()
}

fn url(setup: &Setup, name: &str) -> String {
    format!("serial://{}?baud=115200", setup.path(name).display())
}

fn start(settings: &str) -> Broker {
    let setup = Setup::new(settings);
    let mut command = setup.command();
    command.args(["--listen", &url(&setup, "gateway")]);
    setup.start_with(command)
}

/// A cable between the ports `gateway` and `board`. It flips a bit in one of 300 bytes, and now and
/// then adds a boot message.
struct Cable {
    is_cut: Arc<AtomicBool>,
    flips: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Cable {
    fn plug_in(setup: &Setup) -> Self {
        let paths = ["gateway", "board"].map(|name| setup.path(name));
        let ends = paths.each_ref().map(|path| plug_in(path));
        let (is_cut, flips) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (cut, flipped, until) = (is_cut.clone(), flips.clone(), Instant::now() + 4 * TIMEOUT);
        let thread = std::thread::spawn(move || {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(1), [0; 256]);
            while !cut.load(Relaxed) && Instant::now() < until {
                for (mut from, mut to) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                    let len = from.read(&mut bytes).unwrap_or(0);
                    for byte in &mut bytes[..len] {
                        if rng.u16(..300) == 0 {
                            *byte ^= 1 << rng.u8(..8);
                            flipped.fetch_add(1, Relaxed);
                        }
                    }
                    if len > 0 && rng.u8(..8) == 0 {
                        let _ = to.write(b"rst:0x1 (POWERON_RESET),boot:0x13\r\n");
                    }
                    let _ = to.write(&bytes[..len]);
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            paths.iter().for_each(|path| drop(std::fs::remove_file(path)));
        });
        Self { is_cut, flips, thread }
    }

    /// Returns how many bits it has flipped.
    fn unplug(self) -> usize {
        self.is_cut.store(true, Relaxed);
        self.thread.join().unwrap();
        self.flips.load(Relaxed)
    }
}

#[tokio::test]
async fn every_value_arrives_right_and_once_through_noise_and_replugging() {
    let mut broker = start("[account.board]\nsecret = 'Tq4mZ8xw1KcV7nHs0bRj5LdYe2GuP9fA'");
    broker.process.wait_for_stderr("plug the device in");
    let login = "ak=board&sk=Tq4mZ8xw1KcV7nHs0bRj5LdYe2GuP9fA";
    let worker = soon(Client::connect(&format!("{}?{login}", broker.url("tcp")))).await.unwrap();
    create_group(&worker, "t", "g").await;

    let mut cable = Cable::plug_in(&broker.setup);
    broker.process.wait_for_stderr("is open");
    let board = Client::connect(&format!("{}&{login}", url(&broker.setup, "board"))).await.unwrap();
    let (values, mut flips) = (Vec::from_iter((0..30).map(|n| format!("21.{n}"))), 0);
    for (index, value) in values.iter().enumerate() {
        let confirm = soon(board.publish("t", value).pipeline()).await.unwrap();
        if index == 15 {
            flips += cable.unplug();
            cable = Cable::plug_in(&broker.setup);
        }
        soon(confirm).await.unwrap();
    }
    assert_eq!(drain(&worker, "t", "g").await, values);
    assert!(flips + cable.unplug() > 3);
}

#[test]
fn pub_and_sub_take_the_same_url() {
    let mut broker = start("");
    let cable = Cable::plug_in(&broker.setup);
    let (board, banner) = (url(&broker.setup, "board"), url(&broker.setup, "gateway"));
    broker.process.wait_for_stdout(&banner);
    run(&["pub", &board, "t", "over the wire", "--retain"]).success();
    assert_eq!(run(&["sub", &board, "t", "--count", "1"]).success(), "over the wire\n");
    cable.unplug();

    run(&["pub", &board, "t", "x"]).failure(&["plug the device in"]);
    for bad in ["serial://ttyUSB0", "serial:///dev/ttyUSB0?baud=fast"] {
        run(&["pub", bad, "t", "x"]).failure(&["serial:///dev/ttyUSB0?baud=115200"]);
        run(&["config", "check", "--listen", bad]).failure(&["serial:///dev/ttyUSB0?baud=115200"]);
    }
}

#[tokio::test]
async fn firmware_publishes_between_its_own_log_lines() {
    let broker = start("");
    let worker = broker.client().await;
    create_group(&worker, "t", "g").await;
    let mut line = Serial::new(Uart(plug_in(&broker.setup.path("gateway"))), [0; 1204]).unwrap();
    let (config, clock) = (Config::new(1, 256), Instant::now());
    let mut client = DatagramClient::new([0; 1200], [0; 1200], &config, 0, [7; 32]).unwrap();
    client.publish(&Publication::new("t", b"\xC0\xDB, as they are")).unwrap();
    wait_until("the confirm", || {
        let _ = line.port().0.write(b"I (1234) app: still here\n");
        client.poll(&mut line, clock.elapsed().as_millis() as u64, |_, _| {}).unwrap();
        client.is_flushed()
    });
    let mut group = soon(worker.subscribe("t").group("g")).await.unwrap();
    assert_eq!(next(&mut group).await.payload(), b"\xC0\xDB, as they are");
}

/// As a real UART, it never fails, and sends whether or not anything listens.
struct Uart(File);

impl embedded_io::ErrorType for Uart {
    type Error = io::Error;
}

impl embedded_io::ReadReady for Uart {
    fn read_ready(&mut self) -> io::Result<bool> {
        Ok(rustix::io::ioctl_fionread(&self.0)? > 0)
    }
}

impl embedded_io::Read for Uart {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.read(room).unwrap_or(0))
    }
}

impl embedded_io::Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(bytes).unwrap_or(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
