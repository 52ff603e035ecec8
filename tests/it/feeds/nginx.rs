//! A delta feed behind Debian's nginx, with its packaged settings and one added site.

use std::fs;

use super::publisher::Publisher;
use super::*;
use crate::mta::sandbox::{execute, isolated, write};
use crate::support::tls::signed_by;
use crate::support::wait_until;

#[test]
#[ignore = "needs nginx and root"]
fn nginx_serves_a_signed_delta_feed() {
    isolated(&[], || {
        let publisher = Publisher::new();
        let key = publisher.make_key("feed").pk.to_base64();
        publisher.site.write_identity("tls", &signed_by(&AUTHORITY));
        let home = publisher.site.path("").display().to_string();
        let site = format!(
            "server {{ listen 127.0.0.1:443 ssl; root {home}www; access_log {home}requests;\n\
             ssl_certificate {home}tls.pem; ssl_certificate_key {home}tls.key; }}"
        );
        write("/etc/nginx/sites-enabled/feed", &site);
        execute("nginx");
        let requests = || fs::read_to_string(format!("{home}requests")).unwrap();

        publisher.publish_with(&domains(0..1000), "--key feed.key");
        let keys = format!("public_key = '{key}'\nrefresh = '1s'");
        let daemon = serve(&site_with(&feed_section("https://127.0.0.1/feed.json", &keys)));
        daemon.log_line("fetched 1000 entries");
        // Several in one second, which is as fine as nginx's dates and `ETag`s go.
        for first in 1..=5 {
            publisher.publish_with(&domains(first..first + 1000), "--key feed.key");
            refetch(&daemon);
            wait_until("the change", || {
                daemon.policy().blocks(&format!("a@spam{}.example", first + 999))
            });
        }
        assert!(!daemon.policy().blocks("a@spam4.example"));
        wait_until("a confirmation", || requests().contains("/feed.json HTTP/1.1\" 304"));
        assert_eq!([".index ", ".change "].map(|it| requests().matches(it).count()), [1, 5]);
    });
}
