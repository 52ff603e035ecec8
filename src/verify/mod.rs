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

use crate::mail::Check;
use crate::parallel;

pub use prover::Prover;

/// For one check with all its look-ups. SPF and then DKIM stay within the ten seconds for which
/// Sendmail waits by default.
const CHECK_TIME: Duration = Duration::from_secs(4);
/// A query that gets no answer in this time is sent once more.
const QUERY_TIME: Duration = Duration::from_millis(1900);
/// Each holds a socket.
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
    /// In place of the system's.
    resolver: Option<SocketAddr>,
    authenticator: OnceCell<MessageAuthenticator>,
    turns: Semaphore,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Verifier").field(&self.0.resolver).finish()
    }
}

impl Verifier {
    pub fn new(resolver: Option<SocketAddr>) -> Self {
        let turns = Semaphore::new(MAX_CHECKS_AT_ONCE);
        Self(Arc::new(Inner { resolver, authenticator: OnceCell::new(), turns }))
    }

    /// Starts a check that concerns this domain. It runs whether or not it is awaited.
    fn start<F: Future<Output = Check> + Send>(
        &self,
        domain: String,
        check: impl FnOnce(MessageAuthenticator) -> F + Send + 'static,
    ) -> impl Future<Output = Check> + Send + 'static {
        let inner = self.0.clone();
        let in_turn = async move {
            let _turn = inner.turns.acquire().await;
            let connect = || async { authenticator(inner.resolver) };
            match inner.authenticator.get_or_try_init(connect).await {
                Ok(authenticator) => check(authenticator.clone()).await,
                Err(error) => Check::Error(format!("{error:#}")),
            }
        };
        let task = THREADS.spawn(async { tokio::time::timeout(CHECK_TIME, in_turn).await });
        async move {
            match task.await {
                Ok(Ok(Check::Error(cause))) => Check::Error(format!("{domain}: {cause}")),
                Ok(Ok(check)) => check,
                Ok(Err(_)) => Check::Error(format!("{domain}: DNS took too long")),
                Err(panic) => Check::Error(format!("{domain}: {panic}")),
            }
        }
    }

    /// Whether the sender's domain lets this client send for it.
    async fn spf(&self, client: IpAddr, helo: String, sender: String, domain: String) -> Check {
        self.start(domain.clone(), move |authenticator| async move {
            let question = SpfParameters::new(client, &domain, &helo, "unknown", &sender);
            let cause = match authenticator.check_host(question.into()).await.result() {
                SpfResult::Pass => return Check::Pass,
                SpfResult::TempError => return Check::Error("a DNS look-up failed".into()),
                SpfResult::None => "the domain has no SPF record".into(),
                SpfResult::PermError => "the domain's SPF record is faulty".into(),
                SpfResult::Fail | SpfResult::SoftFail | SpfResult::Neutral => {
                    format!("the domain's SPF record does not permit {client}")
                }
            };
            Check::Fail(cause)
        })
        .await
    }
}

fn authenticator(resolver: Option<SocketAddr>) -> anyhow::Result<MessageAuthenticator> {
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
