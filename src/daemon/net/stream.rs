//! A TCP or Unix socket that wakes its task only when there is something to read.
//!
//! tokio's own streams also wait for room to write. On a Unix socket that wakes the daemon each time
//! the client reads an answer, which costs 5% more processor time under load and 20% more when
//! requests come singly. tokio takes a socket with a narrower interest only through `unsafe`.

use std::io;
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};
use socket2::Socket;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

/// A buffer is zeroed before each read, and a slow client must not make that cost much.
const MAX_READ_BYTES: usize = 64 << 10;

pub struct Stream {
    /// `None` only if registering the socket again has failed.
    socket: Option<AsyncFd<Socket>>,
    /// Set for good once the client has let answers pile up.
    awaits_room: bool,
}

#[allow(unsafe_code)]
pub(super) fn register(socket: Socket, interest: Interest) -> io::Result<AsyncFd<Socket>> {
    // SAFETY: a `Socket` owns one descriptor until it is dropped, and nothing here replaces the
    // socket inside its `AsyncFd`.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl Stream {
    /// Takes a connected socket that does not block.
    pub fn new(socket: Socket) -> io::Result<Self> {
        Ok(Self { socket: Some(register(socket, Interest::READABLE)?), awaits_room: false })
    }

    pub fn socket(&self) -> io::Result<&Socket> {
        self.registered().map(AsyncFd::get_ref)
    }

    #[inline]
    fn registered(&self) -> io::Result<&AsyncFd<Socket>> {
        self.socket.as_ref().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    #[inline]
    fn poll_send(
        &mut self,
        context: &mut Context,
        send: impl Fn(&Socket) -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if !self.awaits_room {
            match send(self.socket()?) {
                Err(Errno::AGAIN) => self.await_room(context)?,
                sent => return Poll::Ready(Ok(sent?)),
            }
        }
        loop {
            let mut ready = ready!(self.registered()?.poll_write_ready(context))?;
            if let Ok(sent) = ready.try_io(|socket| Ok(send(socket.get_ref())?)) {
                return Poll::Ready(sent);
            }
        }
    }

    #[cold]
    fn await_room(&mut self, context: &Context) -> io::Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        self.socket = self.socket.take().map(|it| register(it.into_inner(), both)).transpose()?;
        self.awaits_room = true;
        // A read that was waiting has to ask again.
        context.waker().wake_by_ref();
        Ok(())
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.registered()?.poll_read_ready(context))?;
            let room = buffer.remaining().min(MAX_READ_BYTES);
            let unfilled = buffer.initialize_unfilled_to(room);
            match recv(ready.get_inner(), unfilled, RecvFlags::empty()) {
                Err(Errno::AGAIN) => ready.clear_ready(),
                received => {
                    let (length, _) = received?;
                    // A short read has emptied the socket, so another would only fail.
                    if 0 < length && length < room {
                        ready.clear_ready();
                    }
                    buffer.advance(length);
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, |socket| send(socket, bytes, SendFlags::NOSIGNAL))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, |socket| {
            sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket()?.shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_client_that_reads_late_gets_every_byte_and_is_still_heard() {
        let (ours, mut client) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let (mut reader, mut writer) = tokio::io::split(Stream::new(ours.into()).unwrap());
        let answer: Vec<_> = (0..=250).cycle().take(4 << 20).collect();
        let (mut heard, mut received) = (Vec::new(), vec![0; answer.len()]);
        // One task polls all three in this order, so the socket is full before the client starts.
        let (read, written, received) = tokio::join!(
            biased;
            reader.read_to_end(&mut heard),
            writer.write_all(&answer),
            async {
                tokio::task::spawn_blocking(move || {
                    client.read_exact(&mut received).unwrap();
                    client.write_all(b"thanks").unwrap();
                    received
                })
                .await
            }
        );
        read.and(written).unwrap();
        assert!(received.unwrap() == answer);
        assert_eq!(heard, b"thanks");
    }
}
