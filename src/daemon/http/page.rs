//! The admin page, built into the program.

use axum::http::{HeaderValue, header};
use axum::response::Response;

use super::answer::typed;

/// The content security policy: nothing from other sites, no inline code, no frame around the page,
/// and no markup from strings.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Clone, Copy)]
pub struct File {
    pub path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

macro_rules! beside_page {
    ($content_type:literal, $name:literal) => {
        File {
            path: concat!("/page/", $name),
            content_type: concat!($content_type, "; charset=utf-8"),
            text: include_str!(concat!("page/", $name)),
        }
    };
}

pub const FILES: &[File] = &[
    File { path: "/", ..beside_page!("text/html", "index.html") },
    beside_page!("text/css", "style.css"),
    beside_page!("image/svg+xml", "icon.svg"),
    beside_page!("text/javascript", "add.js"),
    beside_page!("text/javascript", "api.js"),
    beside_page!("text/javascript", "change.js"),
    beside_page!("text/javascript", "chart.js"),
    beside_page!("text/javascript", "dom.js"),
    beside_page!("text/javascript", "entries.js"),
    beside_page!("text/javascript", "explain.js"),
    beside_page!("text/javascript", "hits.js"),
    beside_page!("text/javascript", "lists.js"),
    beside_page!("text/javascript", "main.js"),
    beside_page!("text/javascript", "outcome.js"),
    beside_page!("text/javascript", "pager.js"),
    beside_page!("text/javascript", "report.js"),
];

impl File {
    pub fn response(self) -> Response {
        let mut response = typed(self.content_type, self.text);
        response.headers_mut().extend([
            (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY)),
            (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        ]);
        response
    }
}
