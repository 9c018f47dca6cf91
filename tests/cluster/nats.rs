//! `nats-server`, alone or as a cluster.

use std::net::SocketAddr;
use std::process::Command;

use motemq_test_support::harness::{Process, Setup, Signal, free_address, server};
use tempfile::TempDir;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-venv/bin/nats-server");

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
        let settings = |index| format!("jetstream {{ store_dir: store{index} }}");
        Self::launch(|| Command::new(PATH), count, "", settings)
    }

    /// Starts servers that do not tell clients of each other. Only the first is in `addresses`.
    pub fn start_hidden(count: usize, is_current: bool) -> Self {
        let command: fn() -> Command =
            if is_current { || Command::new(PATH) } else { || server("nats-server") };
        let settings = |index| format!("jetstream {{ store_dir: store{index} }}");
        let mut nats = Self::launch(command, count, "no_advertise: true,", settings);
        nats.addresses.truncate(1);
        nats
    }

    pub fn start_with(count: usize, settings: impl Fn(usize) -> String) -> Self {
        Self::launch(|| server("nats-server"), count, "", settings)
    }

    fn launch(
        command: fn() -> Command,
        count: usize,
        cluster: &str,
        settings: impl Fn(usize) -> String,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [addresses, routes] =
            [(); 2].map(|()| Vec::from_iter((0..count).map(|_| free_address())));
        let all =
            Vec::from_iter(routes.iter().map(|route| format!("\"nats://{route}\""))).join(",");
        for (index, (address, route)) in addresses.iter().zip(&routes).enumerate() {
            let mut config =
                format!("server_name: s{index}\nlisten: \"{address}\"\n{}\n", settings(index));
            if count > 1 {
                config += &format!(
                    "cluster {{ name: c, {cluster} listen: \"{route}\", routes: [{all}] }}"
                );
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

    /// Starts one more server, which joins the first by its route.
    pub fn add_server(&mut self) {
        let (index, [address, route]) = (self.servers.len(), [(); 2].map(|()| free_address()));
        let first = std::fs::read_to_string(self.folder.path().join("0.conf")).unwrap();
        let routes = &first[first.find("routes:").unwrap()..];
        let config = format!(
            "server_name: s{index}\nlisten: \"{address}\"\njetstream {{ store_dir: store{index} }}\n\
             cluster {{ name: c, no_advertise: true, listen: \"{route}\", {routes}"
        );
        std::fs::write(self.folder.path().join(format!("{index}.conf")), config).unwrap();
        self.servers.push(self.spawn(index));
    }

    pub fn restart(&mut self, index: usize) {
        self.servers[index] = self.spawn(index);
    }

    pub async fn client(&self) -> async_nats::Client {
        async_nats::connect(self.addresses[0].to_string()).await.unwrap()
    }

    /// What JetStream says of one of the cluster's streams.
    pub async fn stream(&self, name: &str) -> serde_json::Value {
        let subject = format!("$JS.API.STREAM.INFO.motemq_motemq_{name}");
        let info = self.client().await.request(subject, "".into()).await.unwrap();
        serde_json::from_slice(&info.payload).unwrap()
    }

    /// The server that is the leader of the log stream.
    pub async fn leader(&self) -> usize {
        let info = self.stream("log").await;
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
