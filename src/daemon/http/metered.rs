//! Tells the listener how much memory a connection holds, so that many slow uploads or unread
//! answers together stay within the socket's budget.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::daemon::net::Connection;

/// The bytes of a request or an answer that do not count towards the budget.
const USUAL_BYTES: usize = 16 << 10;

pub struct Metered {
    connection: Connection,
    /// The bytes read since the last whole answer, or the size of the answer that is going out.
    held: usize,
}

impl Metered {
    pub fn new(connection: Connection) -> Self {
        Self { connection, held: 0 }
    }

    fn hold(&mut self, bytes: usize) {
        self.held = bytes;
        self.connection.hold(bytes.saturating_sub(USUAL_BYTES));
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<Result<()>> {
        let before = buffer.filled().len();
        let result = Pin::new(&mut self.connection).poll_read(context, buffer);
        let held = self.held + buffer.filled().len() - before;
        self.hold(held);
        result
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<Result<usize>> {
        let result = Pin::new(&mut self.connection).poll_write_vectored(context, slices);
        let unsent = slices.iter().map(|slice| slice.len()).sum();
        // An answer is freed only when its last byte has gone.
        let is_sent = matches!(result, Poll::Ready(Ok(written)) if written == unsent);
        let held = if is_sent { 0 } else { self.held.max(unsent) };
        self.hold(held);
        result
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.connection).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(context)
    }
}
