//! `nats-server`, alone or as a cluster.

use std::net::SocketAddr;
use std::process::Command;

use motemq_test_support::harness::{Process, Setup, Signal, free_address, server};
use tempfile::TempDir;

pub struct Nats {
    servers: Vec<Process>,
    pub addresses: Vec<SocketAddr>,
    folder: TempDir,
    command: fn() -> Command,
}

impl Nats {
    /// Starts Debian's `nats-server`, with JetStream, and `settings` in each config file.
    pub fn start(count: usize, settings: &str) -> Self {
        Self::start_with(count, |index| {
            format!("jetstream {{ store_dir: store{index} }}\n{settings}")
        })
    }

    /// Starts a current release, which `tests/run` installs.
    pub fn start_current(count: usize) -> Self {
        const PATH: &str =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-venv/bin/nats-server");
        let settings = |index| format!("jetstream {{ store_dir: store{index} }}");
        Self::launch(|| Command::new(PATH), count, settings)
    }

    pub fn start_with(count: usize, settings: impl Fn(usize) -> String) -> Self {
        Self::launch(|| server("nats-server"), count, settings)
    }

    fn launch(command: fn() -> Command, count: usize, settings: impl Fn(usize) -> String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [addresses, routes] =
            [(); 2].map(|()| Vec::from_iter((0..count).map(|_| free_address())));
        let all =
            Vec::from_iter(routes.iter().map(|route| format!("\"nats://{route}\""))).join(",");
        for (index, (address, route)) in addresses.iter().zip(&routes).enumerate() {
            let mut config =
                format!("server_name: s{index}\nlisten: \"{address}\"\n{}\n", settings(index));
            if count > 1 {
                config += &format!("cluster {{ name: c, listen: \"{route}\", routes: [{all}] }}");
            }
            std::fs::write(folder.path().join(format!("{index}.conf")), config).unwrap();
        }
        let mut nats = Self { servers: Vec::new(), addresses, folder, command };
        nats.servers = (0..count).map(|index| nats.spawn(index)).collect();
        nats
    }

    /// A node that is not yet running.
    pub fn node(&self, settings: &str) -> Setup {
        let urls = Vec::from_iter(self.addresses.iter().map(|address| format!("nats://{address}")));
        let quota = if settings.contains("cluster.quota") { "" } else { "cluster.quota = '64MiB'" };
        Setup::new(&format!(
            "cluster.urls = {urls:?}\n{quota}\nadmin.password = 'sesame'\n{settings}"
        ))
    }

    pub fn signal(&mut self, index: usize, signal: Signal) {
        self.servers[index].signal(signal);
        if [Signal::KILL, Signal::INT].contains(&signal) {
            self.servers[index].wait();
        }
    }

    pub fn restart(&mut self, index: usize) {
        self.servers[index] = self.spawn(index);
    }

    /// The server that is the leader of the log stream.
    pub async fn leader(&self) -> usize {
        let client = async_nats::connect(self.addresses[0].to_string()).await.unwrap();
        let info =
            client.request("$JS.API.STREAM.INFO.motemq_motemq_log", "".into()).await.unwrap();
        let info: serde_json::Value = serde_json::from_slice(&info.payload).unwrap();
        assert_eq!(info["config"]["num_replicas"], 3);
        info["cluster"]["leader"].as_str().unwrap()[1..].parse().unwrap()
    }

    fn spawn(&self, index: usize) -> Process {
        let mut command = (self.command)();
        command.args(["-c", &format!("{index}.conf")]).current_dir(&self.folder);
        let mut process = Process::spawn(command);
        process.wait_for_stderr("Server is ready");
        process
    }
}
