use data_encoding::BASE64;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::message::MAX_HEADER_BYTES;
use super::*;

/// Plays smtpd.
struct Smtpd {
    filter: Filter,
    version: &'static str,
    effects: Effects,
}

impl Smtpd {
    fn new(version: &'static str) -> Self {
        Self { filter: Filter::new("X-Bloomgate".into()), version, effects: Effects::default() }
    }

    fn report(&mut self, client: u64, name: &str, text: &str) {
        let line = format!("report|{}|1.0|smtp-in|{name}|{client:016x}|{text}\n", self.version);
        self.filter.feed(line.as_bytes(), &mut self.effects);
    }

    fn request(&mut self, client: u64, phase: &str, text: &str) {
        let line = format!("filter|{}|1.0|smtp-in|{phase}|{client:016x}|7|{text}\n", self.version);
        self.filter.feed(line.as_bytes(), &mut self.effects);
    }

    fn data(&mut self, client: u64, lines: &[&str]) {
        lines.iter().for_each(|line| self.request(client, "data-line", line));
    }

    /// Returns the request that was answered.
    fn answer_last(&mut self, action: &str) -> String {
        let Question { client, request } = self.effects.questions.pop().unwrap();
        let reply = Reply::parse(format!("action={action}\n\n").as_bytes()).unwrap();
        self.filter.resume(client, reply, &mut self.effects);
        String::from_utf8(request).unwrap()
    }

    /// What was written since the last call, without kind, client and token.
    fn responses(&mut self) -> Vec<String> {
        let output = String::from_utf8(std::mem::take(&mut self.effects.output)).unwrap();
        let text = |line: &str| line.splitn(4, '|').nth(3).unwrap().to_owned();
        output.split_terminator('\n').map(text).collect()
    }
}

#[test]
fn the_daemon_learns_what_smtpd_knows() {
    let mut smtpd = Smtpd::new("0.7");
    smtpd.report(1, "link-connect", "mx.test|pass|[2001:db8::1]:4000|[::1]:25");
    smtpd.report(1, "link-identify", "EHLO|mx.test");
    smtpd.request(1, "mail-from", "@relay.test:a|b@x.test");
    smtpd.report(1, "tx-begin", "0badcafe");
    smtpd.report(1, "tx-rcpt", "0badcafe|ok|one@y.test");
    smtpd.report(1, "tx-rcpt", "0badcafe|permfail|refused@y.test");
    smtpd.report(1, "tx-rcpt", "0badcafe|ok|two@y.test");
    smtpd.data(1, &[".From: c@x.test", "", "From: body@x.test"]);
    let expected = format!(
        "request=smtpd_access_policy\nprotocol_state=END-OF-MESSAGE\nsender=a|b@x.test\n\
         client_address=2001:db8::1\nclient_name=mx.test\nreverse_client_name=mx.test\nhelo_name=mx.test\n\
         sasl_username=\nheaders_follow=yes\nturns=\nrecipient_count=2\nqueue_id=0badcafe\n\
         recipients=one@y.test,two@y.test\nbody_on_request=yes\nheaders={}\n\n",
        BASE64.encode(b"From: c@x.test\n")
    );
    assert_eq!(smtpd.answer_last("DUNNO"), expected);
}

#[test]
fn only_a_login_that_passed_counts() {
    for (version, report, user) in [
        ("0.6", "joe|pass", "joe"),
        ("0.6", "pass|fail", ""),
        ("0.7", "pass|joe", "joe"),
        ("0.7", "fail|pass", ""),
    ] {
        let mut smtpd = Smtpd::new(version);
        smtpd.report(1, "link-auth", report);
        smtpd.request(1, "rcpt-to", "u@y.test");
        assert!(smtpd.answer_last("DUNNO").contains(&format!("\nsasl_username={user}\n")));
    }
}

#[test]
fn a_waiting_client_holds_up_no_other() {
    let mut smtpd = Smtpd::new("0.7");
    smtpd.data(1, &["Subject: one", "", "body", "."]);
    smtpd.request(2, "rcpt-to", "u@y.test");
    smtpd.answer_last("550 5.7.1 no");
    assert_eq!(smtpd.responses(), ["Subject: one", "reject|550 5.7.1 no"]);

    smtpd.answer_last("450 4.7.1 later");
    smtpd.request(1, "commit", "");
    assert_eq!(smtpd.responses(), ["", "body", ".", "reject|450 4.7.1 later"]);
}

#[test]
fn a_client_that_left_is_forgotten() {
    let mut smtpd = Smtpd::new("0.7");
    smtpd.data(1, &["", "body"]);
    smtpd.report(1, "link-disconnect", "");
    smtpd.answer_last("DUNNO");
    assert!(smtpd.responses().is_empty() && smtpd.filter.clients.is_empty());
}

#[test]
fn forged_tags_give_way_to_the_real_one() {
    let mut smtpd = Smtpd::new("0.7");
    smtpd.data(1, &["x-bloomgate : a", "\tb", "To: u", " v", ".X-Bloomgate: c", ""]);
    smtpd.answer_last("PREPEND X-Bloomgate: real");
    smtpd.data(1, &["X-Bloomgate: in the body"]);
    assert_eq!(
        smtpd.responses(),
        ["To: u", " v", "X-Bloomgate: real", "", "X-Bloomgate: in the body"]
    );
}

#[test]
fn a_wanted_body_is_shown_and_comes_back_whole() {
    let long = "x".repeat(1000);
    let message = [vec!["To: u", "", "..first"], vec![&*long; 2000], vec!["."]].concat();
    let body = format!(".first\r\n{}", format!("{long}\r\n").repeat(2000));
    for lines_before_reply in [2, 10, message.len()] {
        let mut smtpd = Smtpd::new("0.7");
        smtpd.data(1, &message[..lines_before_reply]);
        assert!(!smtpd.answer_last("DUNNO\nwants=body").contains("\nbody="));
        smtpd.data(1, &message[lines_before_reply..]);
        let request = smtpd.answer_last("DUNNO");
        assert!(request.ends_with(&format!("\nbody={}\n\n", BASE64.encode(body.as_bytes()))));
        assert!(smtpd.responses() == message);
        assert_eq!(smtpd.filter.held_bytes, 0);
    }
}

#[test]
fn text_that_no_empty_line_precedes_is_shown_as_body_too() {
    for text in ["see http://shop.test/", "http://shop.test/", "www.shop.test"] {
        let mut smtpd = Smtpd::new("0.7");
        smtpd.data(1, &["To: u", text, "."]);
        smtpd.answer_last("DUNNO\nwants=body");
        let body = BASE64.encode(format!("{text}\n").as_bytes());
        assert!(smtpd.answer_last("DUNNO").ends_with(&format!("\nbody={body}\n\n")), "{text}");
    }
}

#[test]
fn a_large_body_is_deferred_while_others_take_all_memory() {
    let mut smtpd = Smtpd::new("0.7");
    smtpd.filter.held_bytes = MAX_HELD_BYTES;
    smtpd.data(1, &["To: u", ""]);
    smtpd.answer_last("DUNNO\nwants=body");
    smtpd.data(1, &vec![&*"x".repeat(1024); SMALL_BODY_BYTES / 1024]);
    smtpd.data(1, &["."]);
    smtpd.request(1, "commit", "");
    let responses = smtpd.responses();
    assert_eq!(responses[..2], ["To: u", ""]);
    assert!(responses.last().unwrap().starts_with("reject|451 4.3.1 "));
    assert_eq!(smtpd.filter.held_bytes, MAX_HELD_BYTES);
}

#[test]
fn a_header_past_the_limit_is_refused() {
    let mut smtpd = Smtpd::new("0.7");
    let padding = format!("X: {}", "x".repeat(1020));
    smtpd.data(1, &vec![&*padding; MAX_HEADER_BYTES / 1024]);
    smtpd.data(1, &["From: hidden@x.test", "", "."]);
    smtpd.request(1, "commit", "");
    assert!(smtpd.responses().last().unwrap().starts_with("reject|552 "));
}

#[test]
fn a_reply_that_could_upset_smtpd_is_none() {
    for text in ["", "action=DUNNO\n", "action=OK\n\n", "action=250 ok\n\n", "action=550 \r\n\n"] {
        assert_eq!(Reply::parse(text.as_bytes()), None, "{text:?}");
    }
}

fn streams() -> impl Strategy<Value = Vec<u8>> {
    let line = prop_oneof![
        "filter\\|0\\.[67]\\|1\\|smtp-in\\|(mail-from|rcpt-to|data-line|commit|helo)\\|[12]\\|7\\|[a.:|\r ]{0,3}\n"
            .prop_map(String::into_bytes),
        "report\\|0\\.[67]\\|1\\|smtp-in\\|(link-(connect|auth|identify|disconnect)|tx-rcpt)\\|[12][|:\\[a]{0,6}\n"
            .prop_map(String::into_bytes),
        vec(any::<u8>(), 0..20),
    ];
    vec(line, 0..30).prop_map(|lines| lines.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(25),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_split_of_any_stream_has_the_same_effects(stream in streams(), size in 1..80usize) {
        let effects_of = |size| {
            let mut smtpd = Smtpd::new("");
            stream.chunks(size).for_each(|piece| smtpd.filter.feed(piece, &mut smtpd.effects));
            smtpd.effects
        };
        let effects = effects_of(size);
        prop_assert_eq!(&effects, &effects_of(usize::MAX));
        for line in effects.output.split_inclusive(|&byte| byte == b'\n') {
            prop_assert!(line.starts_with(b"filter-") && line.ends_with(b"\n"));
        }
    }

    #[test]
    fn a_clean_message_comes_back_unchanged(
        lines in vec("([a:| \r]|\\.[.\r]){0,4}", 0..12),
        early in 0..12usize,
    ) {
        let lines: Vec<&str> = lines.iter().map(String::as_str).chain(["."]).collect();
        let (first, rest) = lines.split_at(early.min(lines.len()));
        let mut smtpd = Smtpd::new("0.6");
        for part in [first, rest] {
            smtpd.data(1, part);
            if !smtpd.effects.questions.is_empty() {
                smtpd.answer_last("DUNNO");
            }
        }
        prop_assert_eq!(smtpd.responses(), lines);
    }

    #[test]
    fn a_long_line_loses_nothing_to_an_old_smtpd(runs in vec((0..2500usize, "[. ]{1,2}"), 1..4)) {
        let line: String = runs.iter().map(|(length, mark)| mark.clone() + &"x".repeat(*length)).collect();
        let mut smtpd = Smtpd::new("0.6");
        smtpd.data(1, &[""]);
        smtpd.answer_last("DUNNO");
        smtpd.responses();
        smtpd.data(1, &[&line]);
        prop_assert!(smtpd.effects.output.split(|&byte| byte == b'\n').all(|line| line.len() < 2048));
        let pieces = smtpd.responses();
        prop_assert!(pieces[1..].iter().all(|piece| piece.starts_with(' ')));
        prop_assert!(pieces.len() == 1 || pieces[0].len() > 1);
        prop_assert_eq!(pieces.concat().replace(' ', ""), line.replace(' ', ""));
    }
}

#[test]
fn an_endless_line_takes_bounded_memory() {
    let mut smtpd = Smtpd::new("0.7");
    (0..10).for_each(|_| smtpd.filter.feed(&[b'x'; MAX_LINE_BYTES], &mut smtpd.effects));
    assert_eq!(smtpd.filter.partial.len(), MAX_LINE_BYTES);
}
