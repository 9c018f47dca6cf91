//! Starting a task for each listener.

use std::rc::Rc;

use tokio::net::TcpListener;
use tokio::task::spawn_local;

use super::bind::Listener;
use super::system;
use crate::access::Secret;
use crate::access_reloader::AccessReloader;
use crate::admin_password;
use crate::config::{Config, Scheme};
use crate::engine::Transport;
use crate::error::Error;
use crate::hub::Hub;
use crate::transport::http::Site;
use crate::transport::key_thread::KeyThread;
use crate::transport::tcp::{self, Port};
use crate::transport::udp::Udp;

/// What the listeners share besides the hub.
pub struct ListenerContext {
    key_thread: KeyThread,
    #[cfg(feature = "history")]
    pub history: Option<Rc<crate::history_service::HistoryService>>,
    #[cfg(feature = "tls")]
    certificates: Option<Rc<crate::tls::Certificates>>,
    #[cfg(feature = "mqttsn")]
    predefined_topics: Rc<crate::protocol::mqttsn::PredefinedTopics>,
}

impl ListenerContext {
    /// The broker must already hold the data folder's lock.
    #[cfg_attr(not(any(feature = "tls", feature = "mqttsn")), expect(unused_variables))]
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self {
            key_thread: KeyThread::default(),
            #[cfg(feature = "history")]
            history: None,
            #[cfg(feature = "tls")]
            certificates: match config.listeners().iter().any(|listen| listen.scheme.is_secure()) {
                true => Some(Rc::new(crate::tls::Certificates::open(config)?)),
                false => None,
            },
            #[cfg(feature = "mqttsn")]
            predefined_topics: Rc::new(crate::protocol::mqttsn::PredefinedTopics::new(
                &config.mqttsn_topics,
            )),
        })
    }

    /// Starts a task for each listener. Returns the admin password if it had to generate one.
    pub fn open(
        &self,
        hub: &Rc<Hub>,
        config: &Config,
        reloader: &Rc<AccessReloader>,
        listeners: Vec<Listener>,
    ) -> Result<Option<Secret>, Error> {
        let has_http = listeners.iter().any(|listener| listener.scheme.is_http());
        let site = has_http.then(|| self.site(hub, config, reloader, &listeners));
        #[cfg(feature = "mdns")]
        if config.announces {
            crate::mdns::start(listeners.iter().map(|it| (it.scheme, it.address)));
        }
        listeners.into_iter().try_for_each(|listener| self.serve(hub, &site, listener))?;
        #[cfg(feature = "serial")]
        for url in config.serial_ports().cloned() {
            spawn_local(crate::transport::serial::serve(hub.clone(), url, self.key_thread.clone()));
        }
        if let Err(error) =
            admin_password::note_source(&config.data_dir, config.admin.password.is_some())
        {
            tracing::warn!("cannot note in the data folder whether admin.password is set: {error}");
        }
        if cfg!(not(feature = "api")) || !has_http || config.admin.password.is_some() {
            return Ok(None);
        }
        // A full disk must not keep the broker from starting.
        Ok(admin_password::ensure(&config.data_dir).unwrap_or_else(|error| {
            tracing::error!("there is no admin password: {error}; run motemq reset-password");
            None
        }))
    }

    fn serve(
        &self,
        hub: &Rc<Hub>,
        site: &Option<Rc<dyn Site>>,
        Listener { scheme, socket, .. }: Listener,
    ) -> Result<(), Error> {
        #[cfg(feature = "tls")]
        let certificates = self.certificates.clone().filter(|_| scheme.is_secure());
        match scheme {
            Scheme::Udp => {
                let udp = Udp::new(hub, socket.into(), self.key_thread.clone());
                spawn_local(udp.map_err(system)?.serve(hub.clone()))
            }
            #[cfg(feature = "mqttsn")]
            Scheme::MqttSn => {
                let topics = self.predefined_topics.clone();
                let mqttsn = crate::transport::mqttsn::MqttSn::new(hub, socket.into(), topics);
                spawn_local(mqttsn.map_err(system)?.serve(hub.clone()))
            }
            #[cfg(feature = "quic")]
            Scheme::Quic if let Some(certificates) = certificates.clone() => {
                let quic = crate::transport::quic::Quic::new(socket.into(), certificates);
                spawn_local(quic.map_err(system)?.listen(hub.clone()))
            }
            _ => {
                let port = Port {
                    hub: hub.clone(),
                    transport: if scheme.is_secure() { Transport::Tls } else { Transport::Tcp },
                    site: site.clone().filter(|_| scheme.is_http()),
                    #[cfg(feature = "tls")]
                    certificates,
                    #[cfg(feature = "tls")]
                    key_thread: self.key_thread.clone(),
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

    #[cfg(feature = "api")]
    fn site(
        &self,
        hub: &Rc<Hub>,
        config: &Config,
        reloader: &Rc<AccessReloader>,
        listeners: &[Listener],
    ) -> Rc<dyn Site> {
        let (folder, urls) = (&config.data_dir, super::bind::urls(config, listeners));
        crate::admin::Admin::new(
            hub,
            reloader.clone(),
            config.admin.clone(),
            folder,
            urls,
            crate::data::snapshot_time(folder),
            #[cfg(feature = "history")]
            self.history.clone(),
        )
    }

    #[cfg(not(feature = "api"))]
    fn site(
        &self,
        hub: &Rc<Hub>,
        _: &Config,
        _: &Rc<AccessReloader>,
        _: &[Listener],
    ) -> Rc<dyn Site> {
        Rc::new(crate::health::HealthOnly(hub.clone()))
    }
}
