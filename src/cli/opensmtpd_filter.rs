//! `bloomgate opensmtpd-filter`: carries smtpd's events to the daemon's policy socket and back.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsConnector;

use crate::config::{DEFAULT_TAG_HEADER, Socket};
use crate::daemon::net::tls;
use crate::protocol::opensmtpd::{Effects, Filter, Question, Reply};
use crate::verdict::{Reference, SmtpReply};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The longest reply that is read. The daemon's replies are a few short lines.
const MAX_REPLY_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    service: PolicyFlags,
    /// The daemon's tag_header; such headers are removed from incoming mail
    #[arg(long, value_name = "NAME", default_value = DEFAULT_TAG_HEADER)]
    tag_header: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let service = Arc::new(PolicyClient::new(args.service)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(Filter::new(args.tag_header), service));
    // A read of standard input cannot be cancelled.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

/// Serves smtpd until it closes standard input. It must not end sooner, since smtpd stops if its
/// filter does.
async fn serve(mut filter: Filter, service: Arc<PolicyClient>) -> Result<()> {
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
        for Question { client, request } in effects.questions {
            let service = service.clone();
            under_way.spawn(async move { (client, service.ask(&request).await) });
        }
    }
}

/// Writes to standard error, which smtpd logs. Unlike `eprintln!`, this cannot panic.
fn warn(text: &str) {
    _ = writeln!(io::stderr(), "{text}");
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Fallback {
    Defer,
    Accept,
}

#[derive(clap::Args)]
struct PolicyFlags {
    /// The daemon's policy socket: unix:PATH, inet:HOST:PORT or tls:HOST:PORT
    #[arg(long, value_name = "SOCKET")]
    policy: Socket,
    /// What becomes of mail while the daemon does not answer
    #[arg(long, value_enum, value_name = "ACTION", default_value = "defer")]
    on_error: Fallback,
    /// How long to keep trying for each question
    #[arg(long, value_name = "TIME", default_value = "10s")]
    timeout: humantime::Duration,
    /// For a tls: socket, the authority that signed the daemon's certificate
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The filter's own certificate, if the daemon asks for one
    #[arg(long, value_name = "FILE", requires_all = ["ca", "key"])]
    certificate: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
}

/// Asks the daemon's policy socket.
struct PolicyClient {
    flags: PolicyFlags,
    tls: Option<TlsConnector>,
}

impl PolicyClient {
    fn new(flags: PolicyFlags) -> Result<Self> {
        ensure!(
            flags.policy.is_tls() == flags.ca.is_some(),
            "a tls: socket and --ca go together; give both or neither"
        );
        let identity = flags.certificate.as_deref().zip(flags.key.as_deref());
        let tls = flags.ca.as_deref().map(|ca| tls::connector(ca, identity)).transpose()?;
        Ok(Self { flags, tls })
    }

    /// Asks until the timeout, and then gives the reply that `--on-error` names.
    async fn ask(&self, request: &[u8]) -> Reply {
        let PolicyFlags { policy, on_error, timeout, .. } = &self.flags;
        let deadline = Instant::now() + **timeout;
        let mut cause = io::Error::from(io::ErrorKind::TimedOut);
        // The daemon may be restarting.
        while Instant::now() < deadline {
            match timeout_at(deadline, self.ask_once(request)).await {
                Ok(Ok(reply)) => return reply,
                Ok(Err(error)) => cause = error,
                Err(_) => break,
            }
            sleep(RETRY_PAUSE).await;
        }
        let reference = Reference::random();
        let (reply, result) = match on_error {
            Fallback::Defer => {
                (Reply::refuse(SmtpReply::unknown(reference).to_string()), "deferred")
            }
            Fallback::Accept => (Reply::default(), "let through unchecked"),
        };
        warn(&format!("mail {result} (ref {reference}): no answer from {policy}: {cause}"));
        reply
    }

    /// Asks over a new connection, which costs little beside an SMTP command and is never stale.
    async fn ask_once(&self, request: &[u8]) -> io::Result<Reply> {
        let (host, port) = match &self.flags.policy {
            Socket::Unix(path) => return exchange(UnixStream::connect(path).await?, request).await,
            Socket::Inet { host, port, .. } => (host.as_str(), *port),
        };
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return exchange(stream, request).await };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        exchange(tls.connect(name, stream).await?, request).await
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
