//! One accepted stream, of whatever kind.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::Socket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::table::ConnectionGuard;
use super::tls::handshake;
use super::{COUNTERS, Stream, count_and_warn};

enum Transport {
    Plain(Stream),
    Tls(Box<TlsStream<Stream>>),
}

/// A client's stream. It counts as busy from a read to the next write, and as idle since its last
/// write.
pub struct Connection {
    transport: Transport,
    ip: Option<IpAddr>,
    pub(super) guard: ConnectionGuard,
}

/// Who is at the other end.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// `None` on a Unix socket.
    pub ip: Option<IpAddr>,
    /// The client's user. `None` except on a Unix socket.
    pub uid: Option<u32>,
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

impl Connection {
    /// Wraps an accepted stream. Returns `None` if the TLS handshake fails.
    pub(super) async fn open(
        stream: Stream,
        ip: Option<IpAddr>,
        tls: Option<TlsAcceptor>,
        guard: ConnectionGuard,
    ) -> Option<Self> {
        let transport = match tls.zip(ip) {
            Some((tls, ip)) => {
                let result = Box::pin(handshake(stream, tls)).await;
                let warn = |error: &io::Error| {
                    let warning = format_args!("{}: no TLS with {ip}: {error}", guard.table.socket);
                    count_and_warn(&COUNTERS.refused, warning);
                };
                Transport::Tls(result.inspect_err(warn).ok()?)
            }
            None => Transport::Plain(stream),
        };
        Some(Self { transport, ip, guard })
    }

    pub fn peer(&self) -> Peer {
        let unix_socket = self.socket().filter(|_| self.ip.is_none());
        let credentials = unix_socket.and_then(|socket| getsockopt(socket, PeerCredentials).ok());
        Peer { ip: self.ip, uid: credentials.map(|credentials| credentials.uid()) }
    }

    fn socket(&self) -> Option<&Socket> {
        match &self.transport {
            Transport::Plain(stream) => stream.socket().ok(),
            Transport::Tls(stream) => stream.get_ref().0.socket().ok(),
        }
    }

    /// States how much memory the connection holds beyond the usual. When the connections of a
    /// socket hold too much together, the largest is closed.
    pub fn hold(&self, bytes: usize) {
        self.guard.hold(bytes);
    }

    /// Sends a TCP ACK at once. Without an answer to carry it, it would come 40 ms late, and until
    /// then Nagle's algorithm holds back the client's next packet.
    pub(super) fn acknowledge_now(&self) {
        if let Some(tcp_socket) = self.socket().filter(|_| self.ip.is_some()) {
            _ = tcp_socket.set_tcp_quickack(true);
        }
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self.transport, Transport::Tls(_))
    }

    #[inline]
    fn note_write(&self, result: io::Result<usize>, offered: usize) -> Poll<io::Result<usize>> {
        self.guard.note_answer();
        self.guard.set_busy(result.as_ref().is_ok_and(|&written| written < offered));
        Poll::Ready(result)
    }

    #[inline]
    fn stream(&mut self) -> Pin<&mut dyn Duplex> {
        Pin::new(match &mut self.transport {
            Transport::Plain(stream) => stream as &mut dyn Duplex,
            Transport::Tls(stream) => stream,
        })
    }
}

impl AsyncRead for Connection {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let result = ready!(self.stream().poll_read(context, buffer));
        self.guard.set_busy(true);
        Poll::Ready(result)
    }
}

impl AsyncWrite for Connection {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = ready!(self.stream().poll_write(context, bytes));
        self.note_write(result, bytes.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let result = ready!(self.stream().poll_write_vectored(context, parts));
        self.note_write(result, parts.iter().map(|part| part.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}
