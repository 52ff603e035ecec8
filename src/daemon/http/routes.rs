//! Every route, and who may use it.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, Request};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::routing::{MethodFilter, MethodRouter, get, on};

use super::answer::{Answer, JSON, Refusal, typed};
use super::token::Caller::{self, Admin, Anyone, Learner, Panel, Reader};
use super::{Client, batch, check, entries, explain, history, learn, lines, page, panel, status};
use crate::daemon::Shared;

const RECIPIENT_ENTRIES: &str = "/v1/recipients/{recipient}/entries";
const OPENAPI: &str = include_str!("../../../docs/openapi.json");

struct Route {
    method: Method,
    path: &'static str,
    /// The caller whose token the route needs. The admin's token always does too.
    needs: Caller,
    handler: MethodRouter<Arc<Shared>>,
}

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    needs: Caller,
    handler: impl Handler<T, Arc<Shared>>,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("a usual method");
    Route { method, path, needs, handler: on(filter, handler) }
}

fn api() -> Vec<Route> {
    vec![
        route(Method::GET, "/v1/check", Anyone, check::one),
        route(Method::POST, "/v1/check", Anyone, batch::many),
        route(Method::GET, "/v1/map", Anyone, check::map),
        route(Method::POST, "/v1/map", Anyone, check::map),
        route(Method::GET, "/v1/caller", Anyone, status::caller),
        route(Method::GET, "/healthz", Anyone, status::health),
        route(Method::GET, "/readyz", Anyone, status::readiness),
        route(Method::GET, "/metrics", Anyone, status::metrics),
        route(Method::GET, "/openapi.json", Anyone, || async { typed(JSON, OPENAPI) }),
        route(Method::POST, "/v1/explain", Reader, explain::explain),
        route(Method::GET, "/v1/status", Reader, status::status),
        route(Method::GET, "/v1/doctor", Reader, status::doctor),
        route(Method::GET, "/v1/hits", Reader, history::hits),
        route(Method::GET, "/v1/report", Reader, history::report),
        route(Method::GET, "/v1/unused", Reader, history::unused),
        route(Method::GET, "/v1/timeline", Reader, status::timeline),
        route(Method::GET, "/v1/entries", Reader, entries::list),
        route(Method::POST, "/v1/entries", Admin, entries::change),
        route(Method::DELETE, "/v1/entries", Admin, entries::remove),
        route(Method::POST, "/v1/entries/preview", Admin, lines::preview),
        route(Method::GET, "/v1/history", Reader, entries::history),
        route(Method::POST, "/v1/undo", Admin, entries::undo),
        route(Method::POST, "/v1/forget", Admin, entries::forget),
        route(Method::POST, "/v1/learn", Learner, learn::learn),
        route(Method::GET, RECIPIENT_ENTRIES, Panel, panel::get),
        route(Method::PUT, RECIPIENT_ENTRIES, Panel, panel::put),
        route(Method::DELETE, RECIPIENT_ENTRIES, Panel, panel::delete),
    ]
}

pub fn router(shared: Arc<Shared>) -> Router {
    let mut router = Router::new();
    for Route { method, path, needs, mut handler } in api() {
        if needs != Anyone {
            let name: Arc<str> = format!("{method} {path}").into();
            let guard = move |Extension::<Client>(client), request: Request, next: Next| {
                let admitted = client.caller.require(needs, &name);
                async move {
                    admitted?;
                    Answer::Ok(next.run(request).await)
                }
            };
            handler = handler.route_layer(middleware::from_fn(guard));
        }
        router = router.route(path, handler);
    }
    for &file in page::FILES {
        router = router.route(file.path, get(move || async move { file.response() }));
    }
    let refuse = |status, message| move || async move { Refusal::new(status, message) };
    router
        .fallback(refuse(StatusCode::NOT_FOUND, "no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route takes other methods; the Allow header names them",
        ))
        .with_state(shared)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_openapi_file_names_every_route_with_its_tokens_and_no_other() {
        let security = |needs| match needs {
            Anyone => json!([{}, {"panel": []}, {"read": []}, {"admin": []}]),
            Reader => json!([{"read": []}, {"admin": []}]),
            Panel => json!([{"panel": []}, {"admin": []}]),
            Learner => json!([{"learn": []}, {"admin": []}]),
            Admin => json!([{"admin": []}]),
        };
        let served: BTreeMap<_, _> = api()
            .into_iter()
            .map(|one| ((one.path, one.method.as_str().to_lowercase()), security(one.needs)))
            .collect();

        let file: Value = serde_json::from_str(OPENAPI).unwrap();
        let mut described = BTreeMap::new();
        for (path, item) in file["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                let security = operation.get("security").unwrap_or(&file["security"]);
                described.insert((path.as_str(), method.clone()), security.clone());
            }
        }
        assert_eq!(described, served);
    }
}
