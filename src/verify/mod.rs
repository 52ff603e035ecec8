//! Making the SPF and DKIM checks that a decision asks for. `docs/verdicts.md` states the rules.
//!
//! DNS look-ups, hashing and signatures all run on threads of their own, which start with the first
//! check. So a site that needs no proof pays nothing, and no check holds up other mail.

mod dkim;
mod prover;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mail_auth::hickory_resolver::config::{
    NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts,
};
use mail_auth::hickory_resolver::system_conf::read_system_conf;
use mail_auth::spf::verify::SpfParameters;
use mail_auth::{MessageAuthenticator, SpfResult};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OnceCell, Semaphore};

use crate::mail::{Check, CheckError, NoProof};
use crate::parallel;

pub use prover::Prover;

/// The time limit for one check with all its look-ups. SPF and then DKIM stay within the ten
/// seconds for which Sendmail waits by default.
const CHECK_TIME: Duration = Duration::from_secs(4);
/// A query that gets no answer in this time is sent once more.
const QUERY_TIME: Duration = Duration::from_millis(1900);
/// The most checks that run at once. Each holds a socket.
const MAX_CHECKS_AT_ONCE: usize = 512;
const CACHED_ANSWERS: u64 = 4096;
const MAX_CACHE_TIME: Duration = Duration::from_secs(3600);

static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(parallel::cores().div_ceil(2)).thread_name("verify").enable_all();
    builder.build().expect("threads can be started")
});

/// A DNS client with its cache. Copies share them.
#[derive(Clone)]
pub struct Verifier(Arc<Inner>);

struct Inner {
    /// The resolver to use in place of the system's.
    resolver: Option<SocketAddr>,
    authenticator: OnceCell<MessageAuthenticator>,
    permits: Semaphore,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Verifier").field(&self.0.resolver).finish()
    }
}

impl Verifier {
    pub fn new(resolver: Option<SocketAddr>) -> Self {
        let permits = Semaphore::new(MAX_CHECKS_AT_ONCE);
        Self(Arc::new(Inner { resolver, authenticator: OnceCell::new(), permits }))
    }

    /// Starts a check that concerns this domain. It runs whether or not it is awaited.
    fn start<F: Future<Output = anyhow::Result<Check>> + Send>(
        &self,
        domain: String,
        check: impl FnOnce(MessageAuthenticator) -> F + Send + 'static,
    ) -> impl Future<Output = Check> + Send + 'static {
        let inner = self.0.clone();
        let limited = async move {
            let _permit = inner.permits.acquire().await;
            let connect = || async { new_authenticator(inner.resolver) };
            let authenticator = inner.authenticator.get_or_try_init(connect).await?;
            check(authenticator.clone()).await
        };
        let task = THREADS.spawn(async { tokio::time::timeout(CHECK_TIME, limited).await });
        async move {
            let cause = match task.await {
                Ok(Ok(Ok(check))) => return check,
                Ok(Ok(Err(error))) => format!("{error:#}"),
                Ok(Err(_)) => return Check::Error(CheckError::Timeout { domain }),
                Err(panic) => panic.to_string(),
            };
            Check::Error(CheckError::Lookup { domain, cause })
        }
    }

    /// Whether the sender's domain lets this client send for it.
    async fn spf(&self, client: IpAddr, helo: String, sender: String, domain: String) -> Check {
        self.start(domain.clone(), move |authenticator| async move {
            let question = SpfParameters::new(client, &domain, &helo, "unknown", &sender);
            let cause = match authenticator.check_host(question.into()).await.result() {
                SpfResult::Pass => return Ok(Check::Pass),
                SpfResult::TempError => anyhow::bail!("a DNS look-up failed"),
                SpfResult::None => NoProof::NoSpfRecord,
                SpfResult::PermError => NoProof::FaultySpfRecord,
                SpfResult::Fail | SpfResult::SoftFail | SpfResult::Neutral => {
                    NoProof::NotPermitted(client)
                }
            };
            Ok(Check::Fail(cause))
        })
        .await
    }
}

fn new_authenticator(resolver: Option<SocketAddr>) -> anyhow::Result<MessageAuthenticator> {
    let servers = match resolver {
        Some(address) => {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            ResolverConfig::from_name_servers(vec![server])
        }
        None => {
            let advice = "cannot use /etc/resolv.conf; correct it, or set [verify] resolver";
            anyhow::Context::context(read_system_conf(), advice)?.0
        }
    };
    let mut options = ResolverOpts::default();
    (options.timeout, options.attempts) = (QUERY_TIME, 1);
    options.cache_size = CACHED_ANSWERS;
    options.positive_max_ttl = Some(MAX_CACHE_TIME);
    options.negative_max_ttl = Some(MAX_CACHE_TIME);
    options.use_hosts_file = ResolveHosts::Never;
    Ok(MessageAuthenticator::new(servers, options)?)
}
