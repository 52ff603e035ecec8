//! Requests that are too large, too slow, or not HTTP.

use std::io::{Read, Write};

use serde_json::json;

use super::{Api, LIST, serve};
use crate::support::{Daemon, Site, Stream, connect, wait_until};

fn begin(daemon: &Daemon, text: &str) -> Box<dyn Stream> {
    let mut stream = connect(&daemon.socket("http"));
    // The daemon may close before it has read everything.
    _ = stream.write_all(text.as_bytes());
    stream
}

fn until_closed(mut stream: Box<dyn Stream>) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8(answer).unwrap()
}

fn batch_head(length: usize) -> String {
    format!("POST /v1/check HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n")
}

#[test]
fn what_is_too_large_or_not_http_is_refused_at_once() {
    let daemon = serve();
    let chunked = "POST /v1/map HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (request, status) in [
        (batch_head(17 << 20), "413"),
        (format!("{chunked}100001\r\n{}", "a".repeat(0x100001)), "413"),
        (format!("GET /healthz HTTP/1.1\r\nX: {}", "a".repeat(70_000)), "431"),
        ("request=smtpd_access_policy\n\n".into(), "400"),
    ] {
        let answer = until_closed(begin(&daemon, &request));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{status}: {answer}");
    }
    let api = Api::anyone(&daemon);
    api.post("/v1/check", json!({"addresses": vec![""; 100_001]})).refused(400, "at most 100000");
    assert_eq!(api.verdict("a@spam.test"), "block");
}

#[test]
fn a_client_that_stalls_is_closed() {
    let daemon = Site::blocking(LIST, "[listen]\nidle_timeout = '1s'").serve(&["http"]);
    let stalled = ["", "GET /healthz HTT", &batch_head(100)].map(|start| begin(&daemon, start));
    assert_eq!(stalled.map(until_closed), ["", "", ""]);
}

#[test]
fn unfinished_uploads_share_a_budget_and_keep_nobody_waiting() {
    let daemon = serve();
    let most_of_a_batch = batch_head(16 << 20) + &" ".repeat(15 << 20);
    let api = Api::anyone(&daemon);
    let untouched = "bloomgate_dropped_connections_total{reason=\"evicted\"} 0";
    assert!(api.get("/metrics").text.contains(untouched));
    let _unfinished = [(); 6].map(|()| begin(&daemon, &most_of_a_batch));
    wait_until("an upload to be closed", || !api.get("/metrics").text.contains(untouched));
    api.post("/v1/check", json!({"addresses": ["a@b.test"]})).ok();
}
