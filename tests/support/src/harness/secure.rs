//! Brokers with TLS, and certificates as `openssl` makes them.

use std::process::Command;

use motemq_client::{Client, Tls};

use super::{Broker, Process, Setup, soon};

/// The transports that need a certificate.
pub const SECURE: &[&str] =
    if cfg!(feature = "quic") { &["tls", "wss", "quic"] } else { &["tls", "wss"] };

impl Broker {
    /// As [`start`](Self::start), with listeners for TLS, QUIC and HTTPS too.
    pub fn start_secure(settings: &str) -> Self {
        Setup::new(settings).secure().start()
    }

    /// The file to give `--ca`, where the broker has made its own certificate.
    pub fn ca(&self) -> String {
        self.setup.file("data/tls/ca.pem")
    }

    /// Client TLS settings that trust the broker's own CA.
    pub fn tls(&self) -> Tls {
        Tls::new().ca_file(self.ca()).unwrap()
    }

    /// A client that trusts the broker's own CA.
    pub async fn client_over(&self, transport: &str) -> Client {
        soon(Client::builder().tls(self.tls()).connect(&self.url(transport))).await.unwrap()
    }
}

impl Setup {
    /// Adds listeners for TLS, HTTPS and QUIC.
    pub fn secure(mut self) -> Self {
        let next = |step| Some((self.tcp.ip(), self.http.port() + step).into());
        (self.tls, self.https) = (next(1), next(2));
        self.quic = next(3).filter(|_| cfg!(feature = "quic"));
        self
    }

    /// The same as [`path`](Self::path), for a command line.
    pub fn file(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().into()
    }

    /// An `openssl` command in its folder.
    pub fn openssl_command(&self, args: &str) -> Command {
        let mut command = Command::new("openssl");
        command.current_dir(self.path("")).args(args.split_whitespace());
        command
    }

    #[track_caller]
    pub fn openssl(&self, args: &str) -> String {
        Process::spawn(self.openssl_command(args)).wait().success()
    }

    /// Makes `NAME.pem`, which is self-signed and can sign others, and `NAME.key`.
    pub fn make_ca(&self, name: &str) {
        self.make_key(name);
        let address = self.tcp.ip();
        self.openssl(&format!(
            "req -x509 -key {name}.key -out {name}.pem -subj /CN={name} \
             -addext subjectAltName=IP:{address}"
        ));
    }

    /// Makes `NAME.pem`, for the common name `NAME` and the broker's address. Its key is `NAME.key`,
    /// which is made if missing.
    pub fn make_certificate(&self, name: &str, ca: &str) {
        if !self.path(&format!("{name}.key")).exists() {
            self.make_key(name);
        }
        let address = self.tcp.ip();
        self.openssl(&format!(
            "req -x509 -key {name}.key -out {name}.pem -subj /O=Plant/CN={name} -CA {ca}.pem \
             -CAkey {ca}.key -addext subjectAltName=IP:{address} -addext basicConstraints=CA:FALSE"
        ));
    }

    fn make_key(&self, name: &str) {
        self.openssl(&format!("genpkey -algorithm EC -pkeyopt group:P-256 -out {name}.key"));
    }
}
