//! The HTTP interface of a running daemon.

mod access;
mod check;
mod entries;
mod fields;
mod history;
mod limits;
mod monitoring;
mod openapi;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

use crate::support::{Daemon, PATIENCE, Site};

const LIST: &str = "spammer@example.com\nspam.test  # a secret remark\nboss@spam.test OK\n";

fn serve() -> Daemon {
    Site::blocking(LIST, "").serve(&["http"])
}

pub fn client() -> Client {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    _ = provider.install_default();
    let builder = Client::builder().no_proxy().tls_certs_only([]);
    builder.timeout(PATIENCE).build().unwrap()
}

/// A caller of one daemon, with or without a token.
pub struct Api {
    client: Client,
    pub url: String,
    pub token: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub text: String,
}

impl Api {
    pub fn anyone(daemon: &Daemon) -> Self {
        Self {
            client: client(),
            url: format!("http://127.0.0.1:{}", daemon.port("http")),
            token: None,
        }
    }

    pub fn admin(daemon: &Daemon) -> Self {
        Self { token: Some(daemon.read("state/admin.token").trim().into()), ..Self::anyone(daemon) }
    }

    pub fn panel(daemon: &Daemon) -> Self {
        Self { token: Some(daemon.read("state/panel.token").trim().into()), ..Self::anyone(daemon) }
    }

    pub fn reader(daemon: &Daemon) -> Self {
        Self { token: Some(daemon.read("state/read.token").trim().into()), ..Self::anyone(daemon) }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).body(body.to_string()))
    }

    fn put(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PUT, path).body(body.to_string()))
    }

    fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path))
    }

    /// The query may go on after the address.
    #[track_caller]
    pub fn verdict(&self, query: &str) -> Value {
        self.get(&format!("/v1/check?address={query}")).ok()["verdict"].take()
    }
}

impl Reply {
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        Self { status: response.status().as_u16(), text: response.text().unwrap() }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    fn refused(self, status: u16, cause: &str) {
        let body: Value = serde_json::from_str(&self.text).unwrap_or_default();
        let names_cause = body["error"].as_str().is_some_and(|error| error.contains(cause));
        assert!(self.status == status && names_cause, "{self:?}");
    }
}
