//! `bloomgate opensmtpd-filter`

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use crate::config::Socket;
use crate::protocol::opensmtpd::{Effects, Filter, Question, Reply};
use crate::verdict::{Reference, SmtpReply};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Above the tags and removals for every recipient that smtpd takes.
const MAX_REPLY_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Fallback {
    Defer,
    Accept,
}

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's policy socket: unix:PATH or inet:HOST:PORT
    #[arg(long, value_name = "SOCKET")]
    policy: Socket,
    /// What becomes of mail while the daemon does not answer
    #[arg(long, value_enum, value_name = "ACTION", default_value = "defer")]
    on_error: Fallback,
    /// How long to keep trying for each question
    #[arg(long, value_name = "TIME", default_value = "5s")]
    timeout: humantime::Duration,
    /// The daemon's tag_header; such headers are removed from incoming mail
    #[arg(long, value_name = "NAME", default_value = "X-Bloomgate")]
    tag_header: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(!args.policy.is_tls(), "the filter does not speak TLS; run a daemon on this host");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(Arc::new(args)));
    // A read of standard input cannot be cancelled.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

/// Returns only when smtpd has gone, since smtpd stops if its filter does.
async fn serve(args: Arc<Args>) -> Result<()> {
    let mut filter = Filter::new(args.tag_header.clone());
    let (mut stdin, mut input) = (tokio::io::stdin(), vec![0; 64 << 10]);
    let mut under_way = JoinSet::new();
    loop {
        let mut effects = Effects::default();
        tokio::select! {
            length = stdin.read(&mut input) => match length? {
                0 => return Ok(()),
                length => filter.feed(&input[..length], &mut effects),
            },
            Some(Ok((client, reply))) = under_way.join_next() => {
                filter.resume(client, reply, &mut effects);
            }
        }
        io::stdout().write_all(&effects.output)?;
        effects.warnings.iter().for_each(|warning| warn(warning));
        for Question { client, request } in effects.questions {
            let args = args.clone();
            under_way.spawn(async move { (client, args.ask(&request).await) });
        }
    }
}

/// smtpd logs it. Unlike `eprintln!`, this cannot panic.
fn warn(text: &str) {
    _ = writeln!(io::stderr(), "{text}");
}

impl Args {
    async fn ask(&self, request: &[u8]) -> Reply {
        let deadline = Instant::now() + *self.timeout;
        let cause = loop {
            match timeout_at(deadline, self.ask_once(request)).await {
                Ok(Ok(reply)) => return reply,
                // The daemon may be restarting.
                Ok(Err(_)) if Instant::now() + 2 * RETRY_PAUSE < deadline => {
                    sleep(RETRY_PAUSE).await
                }
                Ok(Err(cause)) => break cause,
                Err(_) => break io::ErrorKind::TimedOut.into(),
            }
        };
        let reference = Reference::random();
        let (reply, result) = match self.on_error {
            Fallback::Defer => {
                (Reply::refuse(SmtpReply::unknown(reference).to_string()), "deferred")
            }
            Fallback::Accept => (Reply::default(), "let through unchecked"),
        };
        warn(&format!("mail {result} (ref {reference}): no answer from {}: {cause}", self.policy));
        reply
    }

    /// A connection of its own costs little beside an SMTP command, and is never stale.
    async fn ask_once(&self, request: &[u8]) -> io::Result<Reply> {
        match &self.policy {
            Socket::Unix(path) => exchange(UnixStream::connect(path).await?, request).await,
            Socket::Inet { host, port, .. } => {
                exchange(TcpStream::connect((host.as_str(), *port)).await?, request).await
            }
        }
    }
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &[u8],
) -> io::Result<Reply> {
    stream.write_all(request).await?;
    stream.shutdown().await?;
    let mut reply = Vec::new();
    stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply).await?;
    Reply::parse(&reply).ok_or_else(|| io::Error::other("it sent no policy reply"))
}
