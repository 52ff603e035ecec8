//! The loop that reads requests and writes answers.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::coop::consume_budget;

use super::{COUNTERS, Connection, count_and_warn};
use crate::protocol::Malformed;

const LEAST_READ_BYTES: usize = 512;
/// A connection's memory counts against its socket's budget only above this size.
const UNCOUNTED_BYTES: usize = 16 << 10;
/// What a large input buffer shrinks to once its request has been taken and more input follows.
const STREAMING_BYTES: usize = 256 << 10;

/// What a session has made of its input.
pub enum Progress {
    /// The input holds no whole request.
    NeedsMore,
    /// This many bytes have been handled.
    Took(usize),
    /// The connection is to be closed.
    Finished,
}

/// One connection's side of a protocol.
pub trait Session: Send {
    /// Appended to finish the last request when the client closes its side.
    const TERMINATOR: &[u8] = b"";
    /// What one read usually brings. The buffer grows if a read fills it.
    const INPUT_BYTES: usize = 1024;

    /// Handles the first request in `input`, and appends its answer, if it has one.
    fn answer(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> impl Future<Output = Result<Progress, Malformed>> + Send;

    /// Appends a temporary failure after unreadable input. Merely closing the connection would let
    /// a mail server accept the mail.
    fn refuse(&mut self, _cause: Malformed, _output: &mut Vec<u8>) {}

    /// Whether stopping the daemon now would leave a message unchecked.
    fn is_in_message(&self) -> bool {
        false
    }

    /// The memory that the session keeps between requests.
    fn held_bytes(&self) -> usize {
        0
    }
}

/// Serves a connection until it ends. All requests that arrive together are answered in one write.
pub async fn converse<S: Session>(mut connection: Connection, mut session: S) {
    let (mut input, mut output) = (Vec::with_capacity(S::INPUT_BYTES), Vec::new());
    let mut is_over = false;
    while !is_over {
        input.reserve(LEAST_READ_BYTES);
        let held = input.capacity() + session.held_bytes();
        connection.guard.hold(if held > UNCOUNTED_BYTES { held } else { 0 });
        match connection.read_buf(&mut input).await {
            Ok(0) if !input.is_empty() || session.is_in_message() => {
                input.extend_from_slice(S::TERMINATOR);
                is_over = true;
            }
            Ok(0) | Err(_) => break,
            Ok(_) => {}
        }
        let (mut taken, was_full) = (0, input.len() == input.capacity());
        while taken < input.len() {
            match session.answer(&input[taken..], &mut output).await {
                Ok(Progress::Took(length)) => {
                    taken += length;
                    // A client that does not wait for answers must not keep the thread to itself.
                    if !output.is_empty() && taken < input.len() {
                        consume_budget().await;
                    }
                    continue;
                }
                Ok(Progress::NeedsMore) => {}
                Ok(Progress::Finished) => is_over = true,
                Err(cause) => {
                    let socket = &connection.guard.table.socket;
                    let warning = format_args!("{socket}: closed a connection: {cause}");
                    count_and_warn(&COUNTERS.malformed, warning);
                    session.refuse(cause, &mut output);
                    is_over = true;
                }
            }
            break;
        }
        input.drain(..taken);
        if !output.is_empty() {
            if send(&mut connection, &mut output).await.is_err() {
                return;
            }
        } else if !is_over {
            connection.acknowledge_now();
        }
        if was_full && input.capacity() < UNCOUNTED_BYTES / 2 {
            input.reserve_exact(2 * input.capacity() - input.len());
        } else if input.is_empty() && input.capacity() > UNCOUNTED_BYTES {
            input.shrink_to(S::INPUT_BYTES);
        } else if taken > 0 {
            input.shrink_to(STREAMING_BYTES);
        }
        connection.guard.set_busy(!input.is_empty() || session.is_in_message());
    }
    if connection.is_tls() {
        _ = connection.shutdown().await;
    }
}

#[inline]
async fn send(connection: &mut Connection, output: &mut Vec<u8>) -> io::Result<()> {
    if output.len() > UNCOUNTED_BYTES {
        connection.guard.hold(output.capacity());
    }
    connection.write_all(output).await?;
    output.clear();
    output.shrink_to(UNCOUNTED_BYTES);
    if connection.is_tls() { connection.flush().await } else { Ok(()) }
}
