//! One connection of the load generator.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, UnixStream};

use crate::server::{Socket, loopback};

enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Udp(UdpSocket),
}

pub struct Link {
    stream: Stream,
    received: Vec<u8>,
    /// How much of `received` the last reply took.
    taken: usize,
}

impl Link {
    pub async fn connect(socket: &Socket) -> io::Result<Self> {
        Ok(Self::over(match socket {
            Socket::Unix(path) => Stream::Unix(UnixStream::connect(path).await?),
            Socket::Inet(address) => {
                let stream = TcpStream::connect(address).await?;
                // Otherwise closed connections use up the machine's ports within a second.
                stream.set_zero_linger()?;
                Stream::Tcp(stream)
            }
        }))
    }

    pub async fn datagrams(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(loopback(0)).await?;
        socket.connect(address).await?;
        Ok(Self::over(Stream::Udp(socket)))
    }

    fn over(stream: Stream) -> Self {
        Self { stream, received: Vec::with_capacity(1024), taken: 0 }
    }

    /// Sends and empties `bytes`.
    pub async fn send(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        match &mut self.stream {
            Stream::Tcp(stream) => stream.write_all(bytes).await?,
            Stream::Unix(stream) => stream.write_all(bytes).await?,
            Stream::Udp(socket) => _ = socket.send(bytes).await?,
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
            let count = match &mut self.stream {
                Stream::Tcp(stream) => stream.read_buf(received).await?,
                Stream::Unix(stream) => stream.read_buf(received).await?,
                Stream::Udp(socket) => socket.recv_buf(received).await?,
            };
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        };
        Ok(&received[..self.taken])
    }
}
