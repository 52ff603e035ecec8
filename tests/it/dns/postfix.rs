//! Postfix asks for its clients through a real resolver, as the manual sets the two up.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

use super::zones::nibbles;
use crate::mta::over_dns::start_unbound;
use crate::mta::sandbox::{execute, isolated};
use crate::support::manual::snippet;
use crate::support::postfix::Postfix;
use crate::support::smtp::Smtp;
use crate::support::{Daemon, PATIENCE, Site, assert_says, wait_until};

const POSTSCREEN: &str = "\
127.0.0.1:25 inet n - n - 1 postscreen
smtpd pass - - n - - smtpd
dnsblog unix - - n - 0 dnsblog
";

fn serve() -> Daemon {
    let lines = "192.0.2.0/24\n127.0.9.0/24\n127.0.9.1 DUNNO\n2001:db8::/32\n";
    let site = Site::new(&snippet("dns", "dns_text"), &[("networks.txt", lines), ("tags.txt", "")]);
    let daemon = site.spawn(site.command(&["serve", "--dns=inet:127.0.0.1:5300"])).ready();
    start_unbound();
    daemon
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn a_minimising_resolver_finds_addresses_after_misses_above_them() {
    isolated(&["unbound"], || {
        let _daemon = serve();
        let dig = |name: &str| execute(&format!("dig +timeout=60 {name}.bl.example.org"));
        // The first of these is 2.0.0.1, and also the start of 2001:db8::.
        for miss in ["1.0.0.2", "7.3.0.192", "1.0.0.127", &nibbles("2001:db9::1")] {
            assert_says(&dig(miss), &["ANSWER: 0"]);
        }
        let ipv6 = ["2001:db8::1", "::ffff:7f00:2", "::ffff:192.0.2.7"].map(nibbles);
        for hit in ipv6.iter().map(String::as_str).chain(["7.2.0.192", "2.0.0.127", "test"]) {
            assert_says(&dig(hit), &["status: NOERROR", "\t127.0.0.2"]);
        }
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn reject_rbl_client_refuses_listed_clients_with_the_text() {
    isolated(&["unbound"], || {
        let (_daemon, postfix) = (serve(), Postfix::start(&snippet("dns", "reject_rbl_client")));
        let reply = |address: &str| {
            let mut smtp = Smtp::posing(postfix.port, &format!("ADDR={address}"), "client.test");
            smtp.expect("MAIL FROM:<a@x.test>", "250");
            smtp.command("RCPT TO:<b@rcpt.test>")
        };
        assert_says(&reply("192.0.2.7"), &["554 ", "https://example.org/why?192.0.2.7"]);
        assert_says(&reply("IPV6:2001:db8::7"), &["554 ", "why?2001:db8::7"]);
        assert!(reply("198.51.100.7").starts_with("250"));
        assert!(reply("IPV6:2001:db9::7").starts_with("250"));
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn postscreen_stops_listed_clients() {
    isolated(&["unbound"], || {
        let _daemon = serve();
        let settings = snippet("dns", "postscreen_dnsbl_sites") + "postscreen_greet_wait = 4s";
        let postfix = Postfix::with_listeners(&settings, &[], POSTSCREEN);
        let connect = |last: u8| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.bind(&SocketAddr::from((Ipv4Addr::new(127, 0, 9, last), 0)).into()).unwrap();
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
        assert_says(&send("RCPT TO:<b@rcpt.test>"), &["550 ", "blocked using bl.example.org"]);
        wait_until("the other to pass", || postfix.log().contains("PASS NEW [127.0.9.1]"));
    });
}
