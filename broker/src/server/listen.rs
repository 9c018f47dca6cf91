//! Starting a task for each listener.

use std::rc::Rc;

use tokio::net::TcpListener;
use tokio::task::spawn_local;

use super::bind::Listener;
use super::system;
use crate::admin;
use crate::config::{Config, Scheme};
use crate::error::Error;
use crate::hub::Hub;
use crate::transport::tcp::{self, Port};
use crate::transport::udp::Udp;

/// What the listeners share besides the hub.
pub struct Doors {
    #[cfg(feature = "tls")]
    certificates: Option<Rc<crate::tls::Certificates>>,
}

impl Doors {
    /// The data folder must be ours by now.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self {
            #[cfg(feature = "tls")]
            certificates: match config.listeners().iter().any(|listen| listen.scheme.is_secure()) {
                true => Some(Rc::new(crate::tls::Certificates::open(config)?)),
                false => None,
            },
        })
    }

    pub fn open(
        &self,
        hub: &Rc<Hub>,
        Listener { scheme, socket, .. }: Listener,
    ) -> Result<(), Error> {
        #[cfg(feature = "tls")]
        let certificates = self.certificates.clone().filter(|_| scheme.is_secure());
        match scheme {
            Scheme::Udp => {
                spawn_local(Udp::new(hub, socket.into()).map_err(system)?.serve(hub.clone()))
            }
            #[cfg(feature = "quic")]
            Scheme::Quic if let Some(certificates) = certificates.clone() => {
                let quic = crate::transport::quic::Quic::new(socket.into(), certificates);
                spawn_local(quic.map_err(system)?.listen(hub.clone()))
            }
            _ => {
                let port = Port {
                    hub: hub.clone(),
                    site: scheme.is_http().then_some(admin::respond),
                    #[cfg(feature = "tls")]
                    certificates,
                };
                let listener = TcpListener::from_std(socket.into()).map_err(system)?;
                spawn_local(tcp::listen(Rc::new(port), listener))
            }
        };
        Ok(())
    }

    pub fn reload(&self) -> Result<(), Error> {
        #[cfg(feature = "tls")]
        self.certificates.iter().try_for_each(|certificates| certificates.reload())?;
        Ok(())
    }
}
