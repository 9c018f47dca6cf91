//! Debian's Mosquitto, and its clients.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use motemq_test_support::harness::{Process, eventually, free_address, server, wait_until};
use tempfile::TempDir;

pub struct Mosquitto {
    pub address: SocketAddr,
    process: Process,
    _folder: TempDir,
}

/// A subscriber to every topic.
pub struct Watcher(Process);

impl Mosquitto {
    pub fn start(settings: &str) -> Self {
        Self::start_with(settings, &[])
    }

    /// `files` are names and contents, in its working directory.
    pub fn start_with(settings: &str, files: &[(&str, &str)]) -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
        // Started as root, Mosquitto would switch to another user.
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        let listener = format!("listener {} {}", address.port(), address.ip());
        let common = "allow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true";
        let config = format!("{listener}\n{common}\n{settings}\n");
        for (name, text) in files.iter().chain(&[("mosquitto.conf", &*config)]) {
            std::fs::write(folder.path().join(name), text).unwrap();
            if *name == "passwords" {
                let mut hash = server("mosquitto_passwd");
                Process::spawn(hash.args(["-U", name]).current_dir(&folder)).wait().success();
            }
        }
        let mut command = server("mosquitto");
        let mut process =
            Process::spawn(command.args(["-c", "mosquitto.conf"]).current_dir(&folder));
        process.wait_for_stderr(" running");
        wait_until("Mosquitto to listen", || TcpStream::connect(address).is_ok());
        Self { address, process, _folder: folder }
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    pub fn publish(&self, topic: &str, payload: &str, more: &[&str]) {
        let mut command = self.client("mosquitto_pub");
        Process::spawn(command.args(["-t", topic, "-m", payload]).args(more)).wait().success();
    }

    /// Prints each message in `format`, as `mosquitto_sub -F` has it.
    pub fn watch(&self, format: &str) -> Watcher {
        let mut command = self.client("mosquitto_sub");
        command.args(["-t", "#", "--retain-as-published", "-F", &format!("%t {format}")]);
        let process = Process::spawn(command);
        // `mosquitto_sub` does not report its subscription, so publish until a message arrives.
        wait_until("the subscriber", || {
            self.publish("ready", "", &[]);
            process.stdout().contains("ready ")
        });
        Watcher(process)
    }

    fn client(&self, program: &str) -> Command {
        let (host, port) = (self.address.ip().to_string(), self.address.port().to_string());
        let mut command = Command::new(program);
        command.args(["-h", &host, "-p", &port, "-V", "5", "-q", "1"]);
        command
    }
}

impl Watcher {
    /// All lines up to the first that ends in `last`.
    pub async fn lines_through(&self, last: &str) -> Vec<String> {
        let mut lines = Vec::new();
        eventually(last, || {
            let output = self.0.stdout();
            let whole = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            lines = whole.filter(|line| !line.starts_with("ready ")).map(Into::into).collect();
            let end = lines.iter().position(|line: &String| line.ends_with(last));
            end.inspect(|end| lines.truncate(end + 1)).is_some()
        })
        .await;
        lines
    }

    /// The same, without their topics.
    pub async fn through(&self, last: &str) -> Vec<String> {
        let lines = self.lines_through(&format!(" {last}")).await;
        lines.iter().map(|line| line.split_once(' ').unwrap().1.into()).collect()
    }
}
