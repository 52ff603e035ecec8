//! Peers with Debian 13's OpenSSL that have P-521 keys and take only post-quantum key exchange.

use std::process::Command;

use crate::mta::sandbox::{on_debian_13, sh, start, write};
use crate::support::{Site, assert_says, run, wait_until};

const GROUP: &str = "X25519MLKEM768";
const CA: &str = "/run/ca.pem";
const CERTIFICATE: &str = "/run/peer.pem";
const KEY: &str = "/run/peer.key";

fn set_up_openssl() {
    let settings = "openssl_conf = all\n[all]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]";
    write(
        "/etc/ssl/openssl.cnf",
        &format!("{settings}\nMinProtocol = TLSv1.3\nGroups = {GROUP}\n"),
    );
    let request = "openssl req -x509 -noenc -sha512 -newkey ec -pkeyopt ec_paramgen_curve:P-521";
    sh(&format!(
        "{request} -subj /CN=ca -addext basicConstraints=CA:true -keyout /run/ca.key -out {CA}
         {request} -subj /CN=peer -addext subjectAltName=IP:127.0.0.1 \
            -CA {CA} -CAkey /run/ca.key -keyout {KEY} -out {CERTIFICATE}"
    ));
}

/// Shows that the peer on this port does refuse older key exchange.
fn assert_insists(port: u16) {
    let client = format!("openssl s_client -connect 127.0.0.1:{port} -groups X25519:P-256:P-384");
    assert_says(&sh(&format!("{client} 2>&1 || true")), &["handshake failure"]);
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn a_feed_is_fetched() {
    on_debian_13(Some("tls"), || {
        set_up_openssl();
        write("/list.txt", "HTTP/1.0 200 OK\r\nContent-Length: 13\r\n\r\nspam.example\n");
        start(&format!("openssl s_server -HTTP -accept 443 -cert {CERTIFICATE} -key {KEY}"), 443);
        assert_insists(443);
        let feed = crate::feeds::feed_section("https://127.0.0.1/list.txt", "");
        let daemon = crate::feeds::serve(&Site::new(&feed.replace("ca.pem", CA), &[]));
        wait_until("the feed", || daemon.policy().blocks("a@spam.example"));
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn an_http_client_is_served() {
    on_debian_13(Some("tls"), || {
        set_up_openssl();
        let settings = format!(
            "listen.http = 'tls:127.0.0.1:443'\n\
             listen.tls = {{ certificate = '{CERTIFICATE}', key = '{KEY}', client_ca = '{CA}' }}"
        );
        let _daemon = Site::blocking("spam.example", &settings).serve(&[]);
        let mut client = Command::new("/usr/bin/openssl");
        client.args("s_client -connect 127.0.0.1:443 -ign_eof -verify_return_error".split(' '));
        client.args(["-CAfile", CA, "-cert", CERTIFICATE, "-key", KEY]);
        let printed =
            run(&mut client, "GET /v1/check?address=a@spam.example HTTP/1.0\r\n\r\n").stdout;
        assert_says(&printed, &[GROUP, "ecdsa_secp521r1_sha512", r#""verdict":"block""#]);
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn a_fleet_shares_entries_through_redis() {
    on_debian_13(Some("tls"), || {
        set_up_openssl();
        let files =
            format!("--tls-ca-cert-file {CA} --tls-cert-file {CERTIFICATE} --tls-key-file {KEY}");
        start(&format!("redis-server --port 0 --tls-port 6380 {files}"), 6380);
        assert_insists(6380);
        let settings = format!(
            "[live]\nfleet = 'rediss://127.0.0.1:6380'\n\
             ca_file = '{CA}'\ncert_file = '{CERTIFICATE}'\nkey_file = '{KEY}'"
        );
        let [one, other] = [(); 2].map(|()| Site::blocking("", &settings).serve(&["policy"]));
        wait_until("the fleet", || one.run(&["add", "spam.example"]).status == 0);
        other.log_line("in step");
        wait_until("the entry", || other.policy().blocks("a@spam.example"));
    });
}
