//! `motemq serve`, with a folder and ports of its own.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use motemq_client::Client;
use tempfile::TempDir;

use super::address::free_addresses;
use super::{Process, Signal, motemq, soon};

/// A running broker. Dropping it kills it.
pub struct Broker {
    pub process: Process,
    pub setup: Setup,
}

/// A broker that is not running: its settings, its data, and the ports that it had.
pub struct Setup {
    folder: TempDir,
    pub tcp: SocketAddr,
    pub udp: SocketAddr,
    pub http: SocketAddr,
    pub tls: Option<SocketAddr>,
    pub quic: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
}

impl Broker {
    /// Starts one with `settings` as its config file.
    pub fn start(settings: &str) -> Self {
        Setup::new(settings).start()
    }

    /// The broker's URL for a scheme. `http` and `https` give a WebSocket URL on that port.
    pub fn url(&self, transport: &str) -> String {
        match transport {
            "udp" => format!("udp://{}", self.setup.udp),
            "http" => format!("ws://{}", self.setup.http),
            "https" => format!("wss://{}", self.setup.https.unwrap()),
            "quic" => format!("quic://{}", self.setup.quic.unwrap()),
            "tls" | "wss" => format!("{transport}://{}", self.setup.tls.unwrap()),
            scheme => format!("{scheme}://{}", self.setup.tcp),
        }
    }

    /// A client with the default settings, over TCP.
    pub async fn client(&self) -> Client {
        soon(Client::connect(&self.url("tcp"))).await.unwrap()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// Stops it with SIGTERM.
    pub fn stop(self) -> Setup {
        self.end(Signal::TERM)
    }

    /// Ends it with `signal`, and checks that it had not failed.
    pub fn end(mut self, signal: Signal) -> Setup {
        self.process.signal(signal);
        let ended = self.process.wait();
        assert_eq!(ended.code, (signal != Signal::KILL).then_some(0));
        assert!(!self.log().contains("panicked"));
        // A restart needs the port, which a busy kernel may free a moment after the process.
        super::wait_until("its port to close", || {
            std::net::TcpStream::connect(self.setup.tcp).is_err()
        });
        self.setup
    }
}

impl Setup {
    pub fn new(settings: &str) -> Self {
        let [tcp, udp, http] = free_addresses();
        let folder = tempfile::tempdir().unwrap();
        Self { folder, tcp, udp, http, tls: None, quic: None, https: None }.configure(settings)
    }

    /// Replaces the config file.
    pub fn configure(self, settings: &str) -> Self {
        std::fs::write(self.path("motemq.toml"), settings).unwrap();
        self
    }

    /// A path in the broker's temporary folder. The data folder is `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self) -> Command {
        let mut command = motemq(&["serve", "--config", "motemq.toml", "--data-dir", "data"]);
        command.current_dir(&self.folder).args(["--http", &self.http.to_string()]);
        command.args(["--listen", &format!("tcp://{}", self.tcp)]);
        command.args(["--listen", &format!("udp://{}", self.udp)]);
        command.args(self.tls.map(|address| format!("--listen=tls://{address}")));
        command.args(self.quic.map(|address| format!("--listen=quic://{address}")));
        command.args(self.https.map(|address| format!("--https={address}")));
        command
    }

    /// Starts the broker inside this process instead, to see what the command line does not show.
    pub fn embed(&self) -> motemq::Broker {
        let config = motemq::Config::default().with_file(self.path("motemq.toml")).unwrap();
        let config = config.with("data_dir", self.path("data").to_str().unwrap()).unwrap();
        let config = config.with("server.listen", &format!("tcp://{}", self.tcp)).unwrap();
        motemq::Broker::start(config.with("server.http", "off").unwrap()).unwrap()
    }

    /// Starts the broker, on the ports that it had before.
    pub fn start(self) -> Broker {
        let command = self.command();
        self.start_with(command)
    }

    /// Starts the released broker, whose path is in `RELEASED_MOTEMQ`.
    pub fn start_released(self) -> Broker {
        let path = std::env::var_os("RELEASED_MOTEMQ");
        let path = path.expect("set RELEASED_MOTEMQ to the full path of the released motemq");
        let mut command = Command::new(path);
        command.args(self.command().get_args()).current_dir(&self.folder).env_clear();
        self.start_with(command)
    }

    /// The same as [`start`](Self::start), with a changed [`command`](Self::command).
    pub fn start_with(self, command: Command) -> Broker {
        let mut process = Process::spawn(command);
        process.wait_for_stdout("  access ");
        let banner = process.stdout();
        let address = |scheme| {
            let mut words = banner.split_whitespace();
            words.find_map(|word| word.strip_prefix(scheme)?.parse().ok())
        };
        let [tcp, udp, http] = ["tcp://", "udp://", "http://"].map(|it| address(it).expect(it));
        let [tls, quic, https] = ["tls://", "quic://", "https://"].map(address);
        Broker { process, setup: Self { tcp, udp, http, tls, quic, https, ..self } }
    }
}
