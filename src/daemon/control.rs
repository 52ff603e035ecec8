//! The control socket in the state directory: one line of JSON each way.

use std::io::{self, BufRead, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::live;
use super::net::{Connection, with_short_path};
use super::reload::Reloader;
use crate::explain::Question;
use crate::history::UnusedQuery;
use crate::learn::Lesson;
use crate::live::{Change, Undo};

pub use super::reload::Reloaded;

const MAX_REQUEST_BYTES: u64 = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered with [`crate::catalog::Status`].
    Status,
    /// Answered with [`Reloaded`], when the reload is over.
    Reload,
    /// Answered with a `Vec<(Protocol, String)>` of the sockets that are really open.
    Listeners,
    /// Answered with the number of entries that serve.
    AcceptShrink { list: String },
    /// Answered with [`live::Report`].
    Live(live::Request),
    /// Makes the additions the only live entries. Answered with [`crate::live::Tally`].
    ReplaceLive(Change),
    /// Answered with [`crate::learn::Outcome`].
    Learn(Lesson),
    /// Adds the memory of good mail from a backup. Answered with `()`.
    RestoreGoodMail { rows: Vec<String>, by: String },
    /// Answered with [`crate::live::Undone`].
    Undo { what: Undo, by: String },
    /// Answered with [`live::Forgotten`].
    Forget { address: String, by: String },
    /// Answered with [`crate::explain::Explanation`].
    Explain(Question),
    /// Answered with [`crate::history::HistoryStatus`] and the names of the lists, once the
    /// history's files hold every hit so far.
    FlushHistory,
    /// Answered with [`crate::history::UnusedPage`].
    Unused(UnusedQuery),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Response<T> {
    Done(T),
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(
        "no daemon is running with the state directory {}; start `bloomgate serve`, or give the \
         same --config or --state as it has", .0.display()
    )]
    NoDaemon(PathBuf),
    #[error("not allowed to use {}; run this as root or as the daemon's user", .0.display())]
    Denied(PathBuf),
    #[error("the daemon did not answer: {0}")]
    Broken(io::Error),
    /// The daemon has answered with this error message.
    #[error("{0}")]
    Failed(String),
}

pub fn socket_path(state_dir: &Path) -> PathBuf {
    state_dir.join("control.sock")
}

/// Sends a request to the daemon and waits for its answer, of the type that the request names.
pub fn ask<T: DeserializeOwned>(state_dir: &Path, request: &Request) -> Result<T, ControlError> {
    use io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied, UnexpectedEof};
    let path = socket_path(state_dir);
    let stream = with_short_path(&path, |path| UnixStream::connect(path));
    let mut stream = stream.map_err(|error| match error.kind() {
        NotFound | ConnectionRefused => ControlError::NoDaemon(state_dir.into()),
        PermissionDenied => ControlError::Denied(path),
        _ => ControlError::Broken(error),
    })?;
    let mut exchange = || {
        stream.write_all(&line_of(request)?)?;
        let mut line = Vec::new();
        if io::BufReader::new(&stream).read_until(b'\n', &mut line)? == 0 {
            return Err(io::Error::new(UnexpectedEof, "it has closed the connection"));
        }
        Ok(serde_json::from_slice(&line)?)
    };
    match exchange().map_err(ControlError::Broken)? {
        Response::Done(answer) => Ok(answer),
        Response::Failed(cause) => Err(ControlError::Failed(cause)),
    }
}

fn line_of(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

pub(super) async fn serve(connection: Connection, reloader: Arc<Reloader>) {
    let (mut stream, mut line) = (BufReader::new(connection).take(MAX_REQUEST_BYTES), Vec::new());
    if stream.read_until(b'\n', &mut line).await.is_err() || line.is_empty() {
        return;
    }
    // A client reads no answer before it has sent everything.
    let mut excess = Vec::new();
    while stream.limit() == 0 && !line.ends_with(b"\n") && !excess.ends_with(b"\n") {
        excess.clear();
        stream.set_limit(1 << 20);
        _ = stream.read_until(b'\n', &mut excess).await;
    }
    let answered = tokio::task::spawn_blocking(move || answer(&line, &reloader)).await;
    let response = answered
        .unwrap_or_else(|panic| Err(panic.into()))
        .or_else(|error| line_of(&Response::<()>::Failed(format!("{error:#}"))));
    _ = stream.get_mut().write_all(&response.unwrap_or_default()).await;
}

fn answer(line: &[u8], reloader: &Reloader) -> anyhow::Result<Vec<u8>> {
    fn done(answer: impl Serialize) -> anyhow::Result<Vec<u8>> {
        Ok(line_of(&Response::Done(answer))?)
    }
    anyhow::ensure!(
        (line.len() as u64) < MAX_REQUEST_BYTES,
        "the request is larger than {} MiB; send it in parts",
        MAX_REQUEST_BYTES >> 20
    );
    let request = serde_json::from_slice(line).map_err(|error| {
        anyhow::anyhow!("the daemon cannot read this request ({error}); is it an older version?")
    })?;
    let shared = &reloader.shared;
    match request {
        Request::Status => done(shared.status()),
        Request::Reload => done(reloader.reload()?),
        Request::AcceptShrink { list } => done(shared.catalog.accept_shrink(&list)?),
        Request::Listeners => done(&reloader.sockets),
        Request::Live(request) => done(shared.live.apply(request)?),
        Request::FlushHistory => done((shared.history.flush(), shared.list_names())),
        Request::Unused(query) => done(shared.unused(&query)?),
        Request::ReplaceLive(change) => done(shared.live.replace_all(change)?),
        Request::Learn(lesson) => done(shared.live.learn(&lesson)?),
        Request::RestoreGoodMail { rows, by } => done(shared.live.restore_good_mail(&rows, &by)?),
        Request::Undo { what, by } => done(shared.live.undo(&what, &by)?),
        Request::Forget { address, by } => done(shared.live.forget(&address, &by)?),
        Request::Explain(question) => done(shared.explain(&question)?),
    }
}
