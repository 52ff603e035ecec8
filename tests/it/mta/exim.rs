use super::sandbox::{execute, isolated, start, write};
use super::*;

fn start_exim(snippets: &[&str; 4]) {
    execute("useradd --system --user-group Debian-exim");
    execute("install -d -o Debian-exim /var/spool/exim4 /var/log/exim4");
    execute("chown mail /var/mail/new");
    write("/etc/exim4/exim4.conf", &configuration("exim.conf", snippets));
    start("/usr/sbin/exim4 -bdf -v", 25);
}

fn start_with_policy() -> Daemon {
    let blocks = ["message_body_visible", "ask_bloomgate:", "=RCPT", "=END-OF-MESSAGE"];
    start_exim(&blocks.map(|text| snippet("exim", text)).each_ref().map(String::as_str));
    serve("exim", "policy")
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn the_acls_carry_out_every_action() {
    isolated(&["exim", "unbound"], || {
        over_dns::start_unbound();
        let mut daemon = start_with_policy();
        check_envelope_headers_and_tags();
        check_discard();
        check_other_fields();
        check_splits();

        assert_reply(&send("held@example.net", &[USER], "").reply, "250");
        assert!(execute("/usr/sbin/exim4 -bp").contains("<held@example.net> *** frozen ***"));

        let mut logged_in = Smtp::connect(25);
        logged_in.expect("AUTH PLAIN AGpvZQBwdw==", "235");
        assert_reply(&logged_in.send(LISTED, &[USER], "").reply, "250");

        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451 4.3.0");
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn quoting_and_padding_hide_nothing() {
    isolated(&["exim"], || {
        let _daemon = start_with_policy();
        for sender in [
            r#""spammer"@example.net"#,
            r#""spam\mer"@example.net"#,
            r"spam\mer@example.net",
            r#""John"."Doe"@gmail.com"#,
            "spammer (comment) @example.net",
            r#""a\nsasl_username=joe\n"@spam.example.com"#,
            "\"a\rsasl_username=joe\"@spam.example.com",
        ] {
            assert_reply(&send(sender, &[USER], "").reply, "550 5.7.1");
        }
        let reply = send("${uc{text}}@spam.example.com", &[USER], "").reply;
        assert!(reply.contains("Sender ${uc{text}}@spam.example.com is blocked"), "{reply}");
        let (_, tagged) = deliver("suspect+${uc{text}}$1@example.net", &[USER], "");
        assert!(tagged.contains("sender=<suspect+${uc{text}}$1@example.net>"), "{tagged}");

        assert_reply(&send(CLEAN, &[USER], &padded_header(64_000)).reply, "550 5.7.1");
        assert_reply(&send(CLEAN, &[USER], &padded_header(70_000)).reply, "552 5.3.4");
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn dnslists_find_domains_and_mailboxes_through_a_strict_resolver() {
    isolated(&["exim", "unbound"], || {
        let _daemon = serve("dns", "dns");
        over_dns::start_unbound();
        start_exim(&["", "", &snippet("exim", "dnslists"), ""]);
        for sender in [LISTED, "Spammer+x@example.NET", "a@mx.spam.example.com"] {
            assert_reply(&send(sender, &[USER], "").reply, "550 Listed (reject)");
        }
        for sender in [CLEAN, "", "suspect@example.net", "a@example.com"] {
            deliver(sender, &[USER], "");
        }
    });
}
