//! Who may use a socket: networks and certificates. Both can change on a reload.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use tokio_rustls::TlsAcceptor;

use super::tls::acceptor;
use crate::config::{ListenSettings, Network, Protocol, Socket};

pub struct AccessControl {
    /// `None` for the control socket, which its file's mode guards.
    pub(super) protocol: Option<Protocol>,
    socket: Socket,
    is_local: bool,
    /// Whether the socket comes from the settings, and not from systemd.
    pub(super) is_configured: bool,
    rules: ArcSwap<AccessRules>,
}

#[derive(Default)]
pub struct AccessRules {
    /// The networks that may connect. `None` admits all.
    networks: Option<Vec<Network>>,
    tls: Option<TlsAcceptor>,
}

impl AccessControl {
    pub(super) fn new(protocol: Option<Protocol>, socket: Socket, is_local: bool) -> Self {
        Self { protocol, socket, is_local, is_configured: true, rules: ArcSwap::default() }
    }

    pub fn admits(&self, peer: IpAddr) -> bool {
        self.rules.load().networks.as_ref().is_none_or(|all| Network::any_holds(all, peer))
    }

    /// The socket's name, and whether only this host can reach it. `None` for another protocol.
    pub fn reach(&self, protocol: Protocol) -> Option<(String, bool)> {
        (self.protocol == Some(protocol)).then(|| (self.socket.to_string(), self.is_local))
    }

    pub(super) fn tls(&self) -> Option<TlsAcceptor> {
        self.socket.is_tls().then(|| self.rules.load().tls.clone())?
    }

    /// Builds the rules for these settings, with their certificates. [`Self::apply`] puts them in
    /// force.
    pub(in crate::daemon) fn prepare(&self, settings: &ListenSettings) -> Result<Arc<AccessRules>> {
        let socket = &self.socket;
        let endpoints = self.protocol.map_or(&[][..], |protocol| settings.endpoints(protocol));
        let own = endpoints.iter().find(|endpoint| endpoint.socket == *socket);
        // A socket that has left the settings stays open until a restart, and keeps its rules.
        if own.is_none() && self.is_configured {
            return Ok(self.rules.load_full());
        }
        let general = (!self.is_local && !settings.allow_from.is_empty())
            .then(|| settings.allow_from.clone());
        let networks = own.and_then(|endpoint| endpoint.allow_from.clone()).or(general);
        let needs_tls = || format!("{socket} needs a certificate and a key in [listen.tls]");
        let tls = socket.is_tls().then(|| settings.tls.as_ref().with_context(needs_tls));
        let tls = tls.transpose()?;
        // Those who may ask a public zone must not be let into the other sockets.
        let key = match self.protocol {
            Some(Protocol::Dns) => {
                format!("listen.dns = {{ socket = \"{socket}\", allow_from = [...] }}")
            }
            _ => "listen.allow_from".into(),
        };
        ensure!(
            self.is_local || networks.is_some() || tls.is_some_and(|tls| tls.client_ca.is_some()),
            "other hosts can reach {socket}; name those that may ask in {key}, \
             require client certificates, or listen on 127.0.0.1"
        );
        let tls = tls.map(acceptor).transpose().context("[listen.tls]")?;
        Ok(Arc::new(AccessRules { networks, tls }))
    }

    pub(in crate::daemon) fn apply(&self, rules: Arc<AccessRules>) {
        self.rules.store(rules);
    }
}
