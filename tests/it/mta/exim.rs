use super::sandbox::{append, edit};
use super::*;

const TEMPLATE: &str = "/etc/exim4/exim4.conf.template";
const ANY_LOGIN: &str =
    "any:\n driver = plaintext\n public_name = PLAIN\n server_condition = yes\n";

fn add_below(line: &str, text: &str) {
    edit(TEMPLATE, &format!("\n{line}\n"), &format!("\n{line}\n{text}"));
}

fn start_exim() {
    prepare_site();
    sh("update-exim4.conf");
    start("exim4 -bdf -v", 25);
}

fn start_with_policy() -> Daemon {
    add_manuals_lines();
    start_exim();
    serve("mail-servers#exim", "policy")
}

fn add_manuals_lines() {
    edit(
        TEMPLATE,
        "\nbegin acl\n",
        &format!("\n{}begin acl\n", snippet("mail-servers", "body_visible")),
    );
    add_below("begin acl", &snippet("mail-servers", "ask_bloomgate:"));
    add_below("acl_check_rcpt:", &snippet("mail-servers", "=RCPT"));
    add_below("acl_check_data:", &snippet("mail-servers", "=END-OF-MESSAGE"));
    add_below("begin routers", &snippet("mail-servers", "bloomgate_quarantine:"));
    add_below("begin transports", &snippet("mail-servers", "bloomgate_queue:"));
    append(TEMPLATE, ANY_LOGIN);
}

fn check_each_message_counts_once(daemon: &Daemon) {
    let mut client = client(7, "client.test");
    for _ in 0..2 {
        client.expect(&format!("MAIL FROM:<{LISTED}>"), "250");
        for recipient in [USER, "other@example.org"] {
            client.expect(&format!("RCPT TO:<{recipient}>"), "550");
        }
        client.expect("RSET", "250");
    }
    assert_says(&daemon.run(&["report"]).ok(), &["2 messages blocked"]);
}

/// The mail waits, not frozen, in a queue that no queue runner looks at.
fn check_quarantine() {
    check_withheld("held@example.net");
    let headers = "Subject: by header\n\n.. dot";
    assert_reply(&send("", &[USER, "other@example.org"], headers).reply, "250");
    let listing = wait_for("the quarantine", || {
        Some(sh("exim -bp -qGquarantine")).filter(|it| it.matches(USER).count() == 5)
    });
    wait_until("an empty queue", || sh("exim -bp").is_empty());
    assert!(!listing.contains("frozen"), "{listing}");
    let line = listing.lines().find(|line| line.ends_with("<>")).unwrap();
    sh(&format!("exim -qGquarantine -M {}", line.split_whitespace().nth(2).unwrap()));
    for user in ["user", "other"] {
        assert_says(&received(user, "by header"), &["\n. dot\n"]);
    }
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_acls_carry_out_every_action() {
    on_debian(Some("exim"), || {
        let mut daemon = start_with_policy();
        check_each_message_counts_once(&daemon);
        check_envelope_headers_and_tags();
        check_withheld("dropped@example.net");
        check_other_fields();
        check_splits();
        check_quarantine();
        check_init_and_doctor(&daemon, "Exim");

        let mut logged_in = client(7, "client.test");
        logged_in.expect("AUTH PLAIN AGpvZQBwdw==", "235");
        assert_reply(&logged_in.send(LISTED, &[USER], "").reply, "250");

        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451 4.3.0");
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn quoting_and_padding_hide_nothing() {
    on_debian(Some("exim"), || {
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
        let tagged = deliver("suspect+${uc{text}}$1@example.net", &[USER], "");
        assert!(tagged.contains("sender=<suspect+${uc{text}}$1@example.net>"), "{tagged}");

        assert_reply(&send(CLEAN, &[USER], &padded_header(64_000)).reply, "550 5.7.1");
        assert_reply(&send(CLEAN, &[USER], &padded_header(70_000)).reply, "552 5.3.4");
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn a_long_body_is_seen_whole() {
    on_debian(Some("exim"), || check_long_bodies(&start_with_policy()));
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn zero_bytes_hide_no_link_and_a_connection_passes_on_only_so_much() {
    on_debian(Some("exim"), || {
        let _daemon = start_with_policy();
        let mut client = client(88, "client.test");
        let mut send = |message: &str| client.send_message(CLEAN, &[USER], message).reply;
        let wide: String = "http://shop.example/".chars().flat_map(|c| [c, '\0']).collect();
        let message = format!("Content-Type: text/plain; charset=utf-16le\n\n{wide}\n");
        assert_reply(&send(&message), "550 5.6.0");
        assert_reply(&send("Subject: hello\n\na\0b\n"), "250");
        let large = format!("\n{}http://shop.example/\n", long_body().repeat(6));
        for expected in ["550 5.7.1"; 3] {
            assert_reply(&send(&large), expected);
        }
        client.expect(&format!("MAIL FROM:<{CLEAN}>"), "250");
        client.expect(&format!("RCPT TO:<{USER}>"), "421");
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_lines_of_version_0_5_keep_working_and_doctor_names_them() {
    on_debian(Some("exim"), || {
        add_manuals_lines();
        edit(TEMPLATE, "visible = 500M", "visible = 1M");
        edit(TEMPLATE, "  accept  condition = ${if !def:acl_m_bg_question}\n", "");
        edit(TEMPLATE, &snippet("mail-servers", "=END-OF-MESSAGE"), include_str!("exim-0.5.0.txt"));
        start_exim();
        let daemon = serve("mail-servers#exim", "policy");
        check_other_fields();
        deliver(CLEAN, &[USER], &format!("\n{}", long_body()));
        daemon.log_line("judged without its whole body");
        assert_says(&daemon.run(&["doctor"]).stdout, &["message_body_visible = 500M"]);
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn dnslists_find_domains_and_mailboxes_through_a_strict_resolver() {
    on_debian(Some("exim"), || {
        let _daemon = serve("dns", "dns");
        write("/etc/exim4/exim4.conf.localmacros", "CHECK_RCPT_LOCAL_ACL_FILE = /etc/exim4/rcpt\n");
        write("/etc/exim4/rcpt", &snippet("mail-servers", "dnslists"));
        start_exim();
        for sender in [
            LISTED,
            "Spammer+x@example.NET",
            "\"spammer\"@example.net",
            "shop+offers@example.net",
            "John.Doe@gmail.com",
            "j.ohn.doe+x@GoogleMail.com",
            "a@mx.spam.example.com",
        ] {
            assert_reply(&send(sender, &[USER], "").reply, "550 Listed (reject)");
        }
        for sender in [CLEAN, "", "suspect@example.net", "shop@example.net", "a@example.com"] {
            deliver(sender, &[USER], "");
        }
    });
}
