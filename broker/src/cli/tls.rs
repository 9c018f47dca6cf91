//! The flags for certificates, which every command that connects has.

use std::error::Error;
use std::path::PathBuf;

use motemq_client::Builder;
#[cfg(feature = "tls")]
use motemq_client::Tls;

#[derive(clap::Args, Default, PartialEq, Eq)]
#[group(skip)]
pub struct Flags {
    /// Trust the CA in this PEM file instead of the system's roots
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Show the client certificate in this PEM file
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The certificate's private key [default: in the same file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Flags {
    /// Applies the flags to a client of `url`.
    pub fn apply(&self, builder: Builder, url: &str) -> Result<Builder, Box<dyn Error>> {
        self.check(url)?;
        #[cfg(feature = "tls")]
        let builder = builder.tls(self.load()?);
        Ok(builder)
    }

    /// Refuses these flags on a URL without TLS, since the user would believe that it is protected.
    pub fn check(&self, url: &str) -> Result<(), &'static str> {
        let scheme = url.split(':').next().unwrap_or_default().to_ascii_lowercase();
        if *self == Self::default() || ["tls", "wss", "quic", "mqtts", "https"].contains(&&*scheme)
        {
            return Ok(());
        }
        Err("--ca and --cert need a URL with TLS; use tls://, wss:// or quic://")
    }

    #[cfg(feature = "tls")]
    pub fn load(&self) -> Result<Tls, motemq_client::Error> {
        let tls = self.ca.iter().try_fold(Tls::new(), Tls::ca_file)?;
        self.cert.iter().try_fold(tls, |tls, cert| {
            tls.certificate_files(cert, self.key.as_ref().unwrap_or(cert))
        })
    }
}
