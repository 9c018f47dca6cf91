//! `motemq import mosquitto`, on files that a real Mosquitto wrote. The same clients then use both
//! brokers. To try another Mosquitto, put it first in `PATH`.

mod access;
mod data;
mod files;

use std::fs;
use std::net::TcpStream;

use motemq_test_support::harness::*;

use crate::peer::{Hello, Peer, kept};

/// A folder with `old/mosquitto.conf`, which has a listener and then `lines`.
fn site(lines: &str) -> Setup {
    let setup = Setup::new("");
    fs::remove_file(setup.path("motemq.toml")).unwrap();
    let listener = format!("listener {} {}", setup.tcp.port(), setup.tcp.ip());
    // Started as root, Mosquitto would otherwise switch to another user.
    write(&setup, "mosquitto.conf", &format!("user root\n{listener}\n{lines}\n"));
    setup
}

fn write(setup: &Setup, name: &str, text: &str) {
    let path = setup.path("old").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Writes `old/passwords`, in which each user has the password `secret`.
fn add_users(setup: &Setup, users: &[&str]) {
    write(setup, "passwords", "");
    for (user, kind) in users.iter().zip(["sha512-pbkdf2", "sha512"].into_iter().cycle()) {
        let mut command = server("mosquitto_passwd");
        command.args(["-H", kind, "-b"]).arg(setup.path("old/passwords")).args([user, "secret"]);
        Process::spawn(command).wait().success();
    }
}

fn start_mosquitto(setup: Setup) -> Broker {
    let mut command = server("mosquitto");
    let mut process =
        Process::spawn(command.args(["-c", "mosquitto.conf"]).current_dir(setup.path("old")));
    process.wait_for_stderr(" running");
    wait_until("Mosquitto to listen", || TcpStream::connect(setup.tcp).is_ok());
    Broker { process, setup }
}

fn import(setup: &Setup, flags: &[&str]) -> Exited {
    let mut command = motemq(&["import", "mosquitto", "old/mosquitto.conf"]);
    command.args(["--config", "motemq.toml", "--data-dir", "data"]).args(flags);
    Process::spawn(command.current_dir(setup.path(""))).wait()
}

/// Starts MoteMQ on what was imported, from another working directory.
fn start_imported(setup: Setup) -> Broker {
    let mut command = motemq(&["serve", "--http", &setup.http.to_string(), "--config"]);
    let mut process = Process::spawn(command.arg(setup.path("motemq.toml")));
    process.wait_for_stdout("  access ");
    Broker { process, setup }
}

fn as_user<'a>(user: &'a str, hello: Hello<'a>) -> Hello<'a> {
    Hello { login: Some((user, "secret")), ..hello }
}

/// Whether a hello is accepted.
fn admits(broker: &Broker, login: Option<(&str, &str)>) -> bool {
    let mut peer = Peer::open(broker, true);
    peer.send(&Hello { login, ..kept("probe") }.bytes());
    peer.expect(0x20)[1] == 0
}
