//! The HTTP interface and the admin page. `docs/http.md` and `docs/openapi.json` describe it.

mod answer;
mod batch;
mod body;
mod check;
mod entries;
mod explain;
mod history;
mod learn;
mod lines;
mod metered;
mod origin;
mod page;
mod panel;
pub mod parameters;
mod routes;
mod status;
mod token;

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use arc_swap::ArcSwap;
use axum::Router;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

use super::Shared;
use super::net::{Connection, Peer};
use crate::catalog::Catalog;
use answer::Refusal;
use metered::Metered;
use token::{Caller, Tokens};

/// The most bytes in the request line and all headers together.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// What all HTTP connections share.
pub struct Handle {
    tokens: ArcSwap<Tokens>,
    /// Limits how many batches are checked at one time.
    batches: Arc<Semaphore>,
    router: OnceLock<TowerToHyperService<Router>>,
}

/// Who sent a request.
#[derive(Clone, Copy)]
struct Client {
    caller: Caller,
    peer: Peer,
}

impl Client {
    /// The name under which the client's changes stand in the history of live entries.
    fn name(self) -> String {
        let token = match self.caller {
            Caller::Admin => "admin",
            Caller::Learner => "learn",
            _ => "panel",
        };
        match (self.peer.ip, self.peer.uid) {
            (Some(ip), _) => format!("{token} token from {ip}"),
            (_, Some(uid)) => format!("{token} token from uid {uid}"),
            _ => format!("{token} token"),
        }
    }
}

/// Makes the tokens on first start, even with no HTTP socket, since systemd may pass one.
pub fn start(catalog: &Arc<Catalog>) -> Result<Handle> {
    Ok(Handle {
        tokens: ArcSwap::from_pointee(Tokens::load(&catalog.settings().state_dir)?),
        batches: Arc::new(Semaphore::new(crate::parallel::cores())),
        router: OnceLock::new(),
    })
}

impl Handle {
    /// Reads the token files again. Calling the result puts the new tokens in force.
    pub fn prepare_tokens(&self, state_dir: &Path) -> Result<impl FnOnce() + use<'_>> {
        let tokens = Arc::new(Tokens::load(state_dir)?);
        Ok(|| self.tokens.store(tokens))
    }
}

/// Serves one connection. `net` has dealt with access, TLS, idle time and shutdown.
pub async fn serve(connection: Connection, shared: Arc<Shared>) {
    let peer = connection.peer();
    let service = service_fn(|request| respond(request, peer, &shared));
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEAD_BYTES).half_close(true).header_read_timeout(None);
    // hyper has told the client of any error that it could.
    _ = http.serve_connection(TokioIo::new(Metered::new(connection)), service).await;
}

async fn respond(
    mut request: Request<Incoming>,
    peer: Peer,
    shared: &Arc<Shared>,
) -> Result<Response, Infallible> {
    let mut response = match admit(&request, shared) {
        Ok(caller) => {
            request.extensions_mut().insert(Client { caller, peer });
            let build = || TowerToHyperService::new(routes::router(shared.clone()));
            shared.http.router.get_or_init(build).call(request).await?
        }
        Err(refusal) => refusal.into_response(),
    };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// Tells who is asking, and refuses requests that another web site may have caused.
fn admit(request: &Request<Incoming>, shared: &Shared) -> Result<Caller, Refusal> {
    let headers = request.headers();
    // A link to the page may stand anywhere.
    if origin::is_from_another_site(headers) && request.uri().path() != "/" {
        let message = "other web sites may not send requests here; ask from your own server";
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    let caller = shared.http.tokens.load().identify(headers)?;
    match origin::foreign_host(headers, &shared.catalog.peek().settings.http.hosts) {
        Some(name) if caller == Caller::Anyone => Err(Refusal::new(
            StatusCode::MISDIRECTED_REQUEST,
            format!("{name} is not in `hosts` under [http]; add it there, or use an IP address"),
        )),
        _ => Ok(caller),
    }
}
