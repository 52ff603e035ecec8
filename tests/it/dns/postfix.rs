//! Postfix asks for its clients through a real resolver, as the manual sets the two up.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

use super::zones::nibbles;
use crate::mta::postfix::start_postfix;
use crate::mta::sandbox::{on_debian, sh};
use crate::mta::{dig, start_unbound};
use crate::support::manual::snippet;
use crate::support::smtp::Smtp;
use crate::support::{Daemon, PATIENCE, Site, assert_says, wait_until};

/// Switches on the lines that the package has commented out.
const POSTSCREEN: &str = r"sed -i -E -e '/^smtp +inet/d' \
    -e 's/^#(smtp .*postscreen|smtpd +pass|dnsblog|tlsproxy)/\1/' /etc/postfix/master.cf";

fn serve() -> Daemon {
    let lines = "192.0.2.0/24\n198.51.100.0/28\n198.51.100.1 DUNNO\n2001:db8::/32\n";
    let site = Site::new(&snippet("dns", "dns_text"), &[("networks.txt", lines), ("tags.txt", "")]);
    site.spawn(site.command(&["serve", "--dns=inet:127.0.0.1:5300"])).ready()
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn a_minimising_resolver_finds_addresses_after_misses_above_them() {
    on_debian(None, || {
        let _daemon = serve();
        start_unbound();
        // The first of these is 2.0.0.1, and also the start of 2001:db8::.
        for miss in ["1.0.0.2", "7.3.0.192", "1.0.0.127", &nibbles("2001:db9::1")] {
            assert_says(&dig(miss), &["ancount = 0"]);
        }
        let ipv6 = ["2001:db8::1", "::ffff:7f00:2", "::ffff:192.0.2.7"].map(nibbles);
        for hit in ipv6.iter().map(String::as_str).chain(["7.2.0.192", "2.0.0.127", "test"]) {
            assert_says(&dig(hit), &["NOERROR", "\t127.0.0.2"]);
        }
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn reject_rbl_client_refuses_listed_clients_with_the_text() {
    on_debian(Some("postfix"), || {
        let _daemon = serve();
        let may_pose = "smtpd_authorized_xclient_hosts = 127.0.0.1\n";
        start_postfix(&(snippet("dns", "reject_rbl_client") + may_pose));
        let reply = |address: &str| {
            let mut smtp = Smtp::posing(25, &format!("ADDR={address}"), "client.test");
            smtp.expect("MAIL FROM:<a@x.test>", "250");
            smtp.command("RCPT TO:<user@example.org>")
        };
        assert_says(&reply("192.0.2.7"), &["554 ", "https://example.org/why?192.0.2.7"]);
        assert_says(&reply("IPV6:2001:db8::7"), &["554 ", "why?2001:db8::7"]);
        assert!(reply("198.51.100.70").starts_with("250"));
        assert!(reply("IPV6:2001:db9::7").starts_with("250"));
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn postscreen_stops_listed_clients() {
    on_debian(Some("postfix"), || {
        let _daemon = serve();
        sh(POSTSCREEN);
        start_postfix(&(snippet("dns", "postscreen_dnsbl_sites") + "postscreen_greet_wait = 4s\n"));
        let connect = |last: u8| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.bind(&SocketAddr::from((Ipv4Addr::new(198, 51, 100, last), 0)).into()).unwrap();
            socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, 25)).into()).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket
        };
        let (listed, _excepted) = (connect(7), connect(1));
        let mut lines = BufReader::new(&listed).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with("220 ")).unwrap();
        let mut send = |line: &str| {
            write!(&listed, "{line}\r\n").unwrap();
            lines.next().unwrap()
        };
        send("HELO client.test");
        send("MAIL FROM:<a@x.test>");
        assert_says(&send("RCPT TO:<user@example.org>"), &["550 ", "blocked using bl.example.org"]);
        wait_until("the other to pass", || {
            sh("cat /var/log/mail.log").contains("PASS NEW [198.51.100.1]")
        });
    });
}
