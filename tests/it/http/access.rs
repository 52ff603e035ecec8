//! Tokens, and keeping other web sites out.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use reqwest::Method;
use serde_json::json;

use super::{Api, LIST, Reply, serve};
use crate::support::tls::self_signed;
use crate::support::{Site, run};

#[test]
fn tokens_are_private_outlive_a_restart_and_change_on_reload() {
    let mut daemon = serve();
    for file in ["state/admin.token", "state/panel.token"] {
        assert_eq!(fs::metadata(daemon.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let first = Api::admin(&daemon).token;
    daemon.stop();
    assert!(!daemon.log().contains(first.as_ref().unwrap()));
    let daemon = daemon.serve(&["http"]);
    let old = Api { token: first, ..Api::anyone(&daemon) };
    old.get("/v1/status").ok();

    fs::remove_file(daemon.path("state/admin.token")).unwrap();
    daemon.run(&["reload"]).ok();
    old.get("/v1/status").refused(401, "wrong");
    Api::admin(&daemon).get("/v1/status").ok();
}

#[test]
fn a_token_that_is_weak_or_that_others_can_read_is_not_taken() {
    let daemon = serve();
    let (api, file) = (Api::admin(&daemon), daemon.path("state/admin.token"));
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    assert!(daemon.run(&["reload"]).stderr.contains("chmod 600"));
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    fs::write(&file, "\n").unwrap();
    assert!(daemon.run(&["reload"]).stderr.contains("at least 32"));
    api.get("/v1/status").ok();
    for wrong in ["", &api.token.as_ref().unwrap()[..63]] {
        let caller = Api { token: Some(wrong.into()), ..Api::anyone(&daemon) };
        assert_eq!(caller.get("/v1/status").status, 401);
    }
}

#[test]
fn without_a_token_nothing_tells_of_notes_files_or_a_mailboxs_entries() {
    let daemon = serve();
    let wish =
        json!({"add": ["ex@x.test recipient=alice@example.org", "x.test"], "note": "secret"});
    Api::admin(&daemon).post("/v1/entries", wish).ok();
    let api = Api::anyone(&daemon);
    api.get("/v1/check?address=ex@x.test&recipient=alice@example.org").refused(401, "token");
    let batch = json!({"addresses": ["ex@x.test"], "recipient": "alice@example.org"});
    api.post("/v1/check", batch).refused(401, "token");

    let folder = daemon.path("").display().to_string();
    for path in ["/v1/check?address=a@x.test", "/v1/map?key=a@spam.test", "/readyz", "/metrics"] {
        let Reply { status, text } = api.get(path);
        assert_eq!(status, 200);
        for private in ["secret", "alice", "block.txt", &folder] {
            assert!(!text.contains(private), "{path}: {text}");
        }
    }
}

#[test]
fn other_web_sites_can_neither_send_nor_read() {
    let daemon = Site::blocking(LIST, "[http]\nhosts = ['Mail.Example.org']").serve(&["http"]);
    let (anyone, admin) = (Api::anyone(&daemon), Api::admin(&daemon));
    let status = |api: &Api, path, name, value: &str| {
        Reply::to(api.request(Method::GET, path).header(name, value)).status
    };
    for (name, value, expected) in [
        ("Host", "rebound.example.net:8892", 421),
        ("Host", "127.0.0.1.example.net", 421),
        ("Host", "mail.example.org:8892", 200),
        ("Host", "localhost:8892", 200),
        ("Host", "[::ffff:127.0.0.1]:8892", 200),
        ("Origin", "https://example.net", 403),
        ("Origin", "null", 403),
        ("Origin", &anyone.url, 200),
        ("Sec-Fetch-Site", "cross-site", 403),
        ("Sec-Fetch-Site", "same-site", 403),
        ("Sec-Fetch-Site", "same-origin", 200),
    ] {
        assert_eq!(status(&anyone, "/v1/check?address=a@b.test", name, value), expected, "{value}");
    }
    assert_eq!(status(&admin, "/v1/status", "Host", "other.example.org"), 200);
    assert_eq!(status(&admin, "/v1/status", "Origin", "https://example.net"), 403);
    assert_eq!(status(&anyone, "/", "Sec-Fetch-Site", "cross-site"), 200);

    let page = anyone.request(Method::GET, "/").send().unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("frame-ancestors 'none'") && policy.contains("default-src 'none'"));
}

#[test]
#[ignore = "needs curl"]
fn curl_is_served_over_tls_and_a_unix_socket() {
    let settings = "[listen]\nhttp = ['tls:127.0.0.1:0', 'unix:http.sock']\n\
                    tls = { certificate = 'server.pem', key = 'server.key' }";
    let site = Site::blocking(LIST, settings);
    site.write_identity("server", &self_signed());
    // Large enough for `Expect: 100-continue`, and for an answer of many TLS records.
    site.write("batch", json!({"addresses": vec!["joe@spam.test"; 70_000]}).to_string());
    let daemon = site.serve(&[]);
    let tls = format!("https://127.0.0.1:{}/v1/check", daemon.port("http"));
    for way in [
        ["--cacert", "server.pem", &tls],
        ["--unix-socket", "http.sock", "http://localhost/v1/check"],
    ] {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--data", "@batch"]).args(way);
        let answer = run(curl.current_dir(site.path("")), "").ok();
        assert_eq!(answer.matches(r#""verdict":"block""#).count(), 70_000);
    }
}
