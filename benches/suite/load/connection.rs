//! One connection of the load generator.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bloomgate::daemon::net::Stream;
use socket2::{SockAddr, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;

use crate::protocol::{Socket, loopback};

enum Channel {
    Stream(Stream),
    Datagrams(UdpSocket),
}

pub struct Connection {
    channel: Channel,
    received: Vec<u8>,
    /// How much of `received` the last reply took.
    taken: usize,
}

impl Connection {
    /// If the server is not there, the first `send` fails.
    pub fn connect(server: &Socket) -> io::Result<Self> {
        let address = match server {
            Socket::Unix(path) => SockAddr::unix(path)?,
            Socket::Inet(address) => (*address).into(),
        };
        let socket = socket2::Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        if let Socket::Inet(_) = server {
            // Otherwise closed connections use up the machine's ports within a second.
            socket.set_linger(Some(Duration::ZERO))?;
        }
        match socket.connect(&address) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(Self::over(Channel::Stream(Stream::new(socket)?))),
        }
    }

    pub async fn datagrams(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(loopback(0)).await?;
        socket.connect(address).await?;
        Ok(Self::over(Channel::Datagrams(socket)))
    }

    fn over(channel: Channel) -> Self {
        Self { channel, received: Vec::with_capacity(1024), taken: 0 }
    }

    /// Sends and empties `bytes`.
    pub async fn send(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        match &mut self.channel {
            Channel::Stream(stream) => stream.write_all(bytes).await?,
            Channel::Datagrams(socket) => _ = socket.send(bytes).await?,
        }
        bytes.clear();
        Ok(())
    }

    /// The next reply. `length` tells its size as soon as the bytes so far show it.
    pub async fn receive(&mut self, length: impl Fn(&[u8]) -> Option<usize>) -> io::Result<&[u8]> {
        let received = &mut self.received;
        received.drain(..self.taken);
        self.taken = loop {
            match length(received) {
                Some(length) if length <= received.len() => break length,
                Some(length) => received.reserve(length - received.len()),
                None => {}
            }
            let count = match &mut self.channel {
                Channel::Stream(stream) => stream.read_buf(received).await?,
                Channel::Datagrams(socket) => socket.recv_buf(received).await?,
            };
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        };
        Ok(&received[..self.taken])
    }
}
