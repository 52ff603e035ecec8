//! Sockets that systemd has opened for us.

use anyhow::{Context, Result, ensure};
use listenfd::ListenFd;
use socket2::{Socket, Type};

use crate::config::Protocol;

pub struct Inherited {
    pub protocol: Protocol,
    pub is_tls: bool,
    pub socket: Socket,
}

impl Inherited {
    pub fn take() -> Result<Vec<Self>> {
        let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
        let (mut names, mut sockets) = (names.split(':'), ListenFd::from_env());
        (0..sockets.len())
            .map(|position| {
                let name = names.next().unwrap_or_default();
                Self::named(name, &mut sockets, position)
                    .with_context(|| format!("the socket {name:?} from systemd"))
            })
            .collect()
    }

    fn named(name: &str, sockets: &mut ListenFd, position: usize) -> Result<Self> {
        let plain = name.strip_suffix("-tls").unwrap_or(name);
        let protocol = Protocol::ALL.into_iter().find(|protocol| protocol.name() == plain);
        let protocol = protocol.with_context(|| {
            let names = Protocol::ALL.map(Protocol::name).join(", ");
            format!("set FileDescriptorName= to one of {names}")
        })?;
        let socket = (sockets.take_tcp_listener(position).map(|it| it.map(Socket::from)))
            .or_else(|_| sockets.take_unix_listener(position).map(|it| it.map(Socket::from)))
            .or_else(|_| sockets.take_udp_socket(position).map(|it| it.map(Socket::from)))?
            .context("it is closed")?;
        match socket.r#type()? {
            Type::DGRAM => ensure!(name == "dns", "only dns takes ListenDatagram="),
            _ => ensure!(socket.is_listener()?, "set Accept=no"),
        }
        let is_tls = plain != name;
        ensure!(!is_tls || !socket.local_addr()?.is_unix(), "TLS needs a TCP socket");
        Ok(Self { protocol, is_tls, socket })
    }
}
