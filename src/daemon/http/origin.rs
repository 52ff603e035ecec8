//! Keeps other web sites out. Any page that an administrator opens can send requests to
//! loopback, and can read the answers once it has pointed its own name there.

use std::net::Ipv4Addr;

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};

const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Whether a browser says that another site made it send the request.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get(SEC_FETCH_SITE) {
        return site != "same-origin" && site != "none";
    }
    // Browsers leave that header out on plain HTTP to anything but loopback.
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let authority = text(origin).split_once("://").map(|(_, authority)| authority);
        authority != Some(headers.get(header::HOST).map_or("", text))
    })
}

/// The name in `Host`, if it is not among `ours` and an outsider could own it.
pub fn foreign_host<'a>(headers: &'a HeaderMap, ours: &[String]) -> Option<&'a str> {
    let authority = text(headers.get(header::HOST)?);
    // Of an IPv6 address this leaves a part without dots, which counts as ours.
    let name = authority.split(':').next().unwrap_or_default();
    let is_ours = !name.contains('.')
        || name.parse::<Ipv4Addr>().is_ok()
        || ours.iter().any(|host| host.eq_ignore_ascii_case(name.trim_end_matches('.')));
    (!is_ours).then_some(name)
}

fn text(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or("unreadable.invalid")
}
