//! Plain lists, access tables, SpamAssassin, rspamd, Exim and rbldnsd.

use bloomgate::list::{Format, parse_entries, parse_entry};

use super::{read, read_as};

#[test]
fn each_way_to_write_a_sender_gives_its_canonical_entry() {
    for (line, entry) in [
        ("User+Tag@Example.COM", "user+tag@example.com"),
        ("example.com.", "example.com"),
        ("@example.com", "@example.com"),
        ("*@example.com", "@example.com"),
        (".example.com", ".example.com"),
        ("*.example.com", ".example.com"),
        ("*@*.example.com", ".example.com"),
        ("*.xyz", ".xyz"),
        ("user@", "user@"),
        ("<>", "<>"),
        ("offer*@*", "offer*@*"),
        ("user?@example.*", "user?@example.*"),
        ("/^a b$/i", "/^a b$/"),
        ("bücher.test", "xn--bcher-kva.test"),
        ("J.Doe@googlemail.com", "jdoe@gmail.com"),
        ("0123456789ABCDEF", "0123456789abcdef"),
        ("deal#7@example.com # why", "deal#7@example.com"),
        ("\u{feff} a@example.com\u{a0}", "a@example.com"),
        ("<a@example.com>", "a@example.com"),
        ("\"a@example.com\",", "a@example.com"),
        ("mailto:a%2Bb@example.com?subject=x", "a+b@example.com"),
        ("Jane Doe <jane@example.com>", "jane@example.com"),
        ("Doe, Jane <jane@example.com>;", "jane@example.com"),
        ("\"boss@example.org\" <jane@example.com>", "jane@example.com"),
        ("jane@example.com (Jane Doe)", "jane@example.com"),
        ("From: Jane <jane@example.com>", "jane@example.com"),
        ("!good@example.com", "good@example.com DUNNO"),
        ("a@example.com\u{a0}REJECT\u{a0}no", "a@example.com REJECT no"),
        ("xyz REJECT", "xyz REJECT"),
    ] {
        read("list", line).assert_clean(&[entry]);
    }
}

#[test]
fn a_line_holds_several_entries_only_if_each_is_whole() {
    let both = ["a@example.com", "example.org"];
    for line in
        ["a@example.com example.org", "a@example.com,example.org", "A <a@example.com>; example.org"]
    {
        read("list", line).assert_clean(&both);
    }
    for line in ["@email,example.com", "john smith@example.com", "a@example,com", "a @ example.com"]
    {
        read("list", line).assert(&[], &[(1, "")]);
    }
}

#[test]
fn nothing_unreadable_widens_into_a_catch_all() {
    let lines = [
        "*",
        "*****",
        "@",
        ".",
        "*.",
        "com",
        "Senders to block",
        "Email block list",
        "Spam reject list",
        "what?",
        "\\N",
        "\\N\tREJECT",
        "^",
        "^^^^",
        "^M",
        "https://example.com/x",
    ];
    for line in lines {
        read("list", line).assert(&[], &[(1, "")]);
    }
    let titled = read("list", "E-mail\na@example.com\n");
    titled.assert_clean(&["a@example.com"]);
    assert_eq!(titled.skipped.len(), 1);
}

#[test]
fn access_lines_keep_their_action_and_text() {
    let table = "\
a@example.com   REJECT go away, ask b@example.org
b@example.com\t450 4.7.1 later
c@example.com   ok
d@example.com   DUNNO
e@example.com   DISCARD
f@example.com   HOLD look
g@example.com
    REJECT on two
    # not this

    further lines
h@example.com   FILTER smtp:[192.0.2.1]:25
i@example.com   my_class
";
    let entries = [
        "a@example.com REJECT go away, ask b@example.org",
        "b@example.com 450 4.7.1 later",
        "c@example.com OK",
        "d@example.com DUNNO",
        "e@example.com DISCARD",
        "f@example.com HOLD look",
        "g@example.com REJECT on two further lines",
        "h@example.com DUNNO",
        "i@example.com DUNNO",
    ];
    read("access", table).assert(&entries, &[(12, "counts as DUNNO"), (13, "counts as DUNNO")]);
}

#[test]
fn an_access_line_for_a_top_level_domain_is_no_header() {
    let table = "email\tREJECT\na@example.com\tOK\n???\n";
    read("access", table).assert(&["email REJECT", "a@example.com OK"], &[(3, "lone word")]);
}

#[test]
fn a_reply_is_kept_as_far_as_smtp_can_carry_it() {
    let line = |length| format!("a@example.com REJECT {}", "é".repeat(length));
    read("access", line(5000)).assert_clean(&[&line(256)]);
}

#[test]
fn indented_entries_stand_alone() {
    let list = "a@example.com\n  b@example.com\nc@example.com REJECT\n\td@example.com OK\n";
    let entries = ["a@example.com", "b@example.com", "c@example.com REJECT", "d@example.com OK"];
    read("list", list).assert_clean(&entries);
}

#[test]
fn conditions_come_before_the_action() {
    for (line, entry) in [
        ("a@x.test recipient=Me@Y.test", "a@x.test recipient=me@y.test"),
        ("* helo=MX.test client=192.0.2.9/24 OK", "* client=192.0.2.0/24 helo=mx.test OK"),
        ("x.test client=2001:db8::1 550 no", "x.test client=2001:db8::1/128 550 no"),
        ("/^a/ recipient=@y.test TAG", "/^a/ recipient=y.test TAG"),
    ] {
        read("list", line).assert_clean(&[entry]);
    }
    for (line, cause) in [
        ("a@x.test OK client=192.0.2.1", "after the action"),
        ("a@x.test recipent=me@y.test", "unknown or repeated"),
        ("a@x.test clinet=192.0.2.1", "unknown or repeated"),
        ("a@x.test client=192.0.2.1 client=192.0.2.2", "unknown or repeated"),
        ("a@x.test client=mx.test", "IP address"),
        ("a@x.test recipient=", "mailbox or a domain"),
        ("a@x.test recipient = me@y.test", ""),
        ("a@x.test recipient=me@y.test, you@y.test", ""),
        ("a@x.test reach=itself", "follows a hash"),
    ] {
        read("list", line).assert(&[], &[(1, cause)]);
    }
}

#[test]
fn sendmail_lines_count_for_senders_and_clients() {
    let table = "\
From:a@example.com  REJECT
From:example.org    ERROR:5.7.1:550 Go away
From:b@example.org  OK
To:c@example.com    REJECT
Connect:example.net REJECT
Spam:d@example.com  FRIEND
example.info        \"550 No thanks\"
";
    let read = read("access", table);
    read.assert_clean(&[
        "a@example.com REJECT",
        "example.org 550 5.7.1 Go away",
        "b@example.org OK",
        "client:example.net REJECT",
        "example.info 550 No thanks",
    ]);
    assert_eq!(read.skipped.len(), 2);
}

#[test]
fn spamassassin_allows_keep_their_condition_or_allow_nobody() {
    let rules = "\
blocklist_from a@example.com *@example.net # old
whitelist_from b@example.net
welcomelist_auth *@example.org
def_whitelist_from_rcvd *@example.org example.org
whitelist_from_spf *@example.org
blacklist_to me@example.com
ifplugin Mail::SpamAssassin::Plugin::SPF
  score SPF_FAIL 1.0
  header LOCAL From =~ /spam@example.org/
endif
freemail_domains example.edu
required_score 5.0
";
    let read = read("local.cf", rules);
    read.assert_clean(&[
        "a@example.com BLOCK",
        "@example.net BLOCK",
        "b@example.net OK",
        "@example.org verified=yes OK",
        "@example.org verified=spf OK",
    ]);
    assert_eq!(read.skipped.len(), 8);
}

#[test]
fn values_of_rspamd_and_exim_are_ignored() {
    let map = "example.com both:1.0\nexample.org SOME_SYMBOL\n/^a@/i 2\n";
    read_as(Format::Rspamd, map).assert_clean(&["example.com", "example.org", "/^a@/"]);
    let exim = "a@example.com: sends spam\n*@example.org:\nexample.net : since May\n^\\d+@\n";
    read("list", exim).assert_clean(&["a@example.com", "@example.org", "example.net", "/^\\d+@/"]);
}

#[test]
fn dnset_names_have_their_own_reach() {
    let zone = "$TTL 60\n:127.0.0.2:Listed\na.test\n.b.test :3:why\n*.c.test\n!ok.b.test\n.xyz\n";
    let entries = ["@a.test", "b.test", ".c.test", "@ok.b.test DUNNO", "@xyz", ".xyz"];
    read_as(Format::Dnset, zone).assert_clean(&entries);
}

#[test]
fn a_typed_line_gives_all_its_entries_or_an_error() {
    assert_eq!(parse_entries("Jane <a@example.com>, b@example.com").unwrap().len(), 2);
    for (line, cause) in [
        ("", "empty or a comment"),
        ("# a@example.com", "empty or a comment"),
        ("email", "column title"),
        ("spam", "lone word"),
        ("a@example.com\nb@example.com", "line break"),
        ("a@example.com FILTER x:y", "counts as DUNNO"),
        ("a@example.com b@example.com", "several entries"),
    ] {
        let problem = parse_entry(line).unwrap_err().to_string();
        assert!(problem.contains(cause), "{line:?}: {problem}");
    }
}

#[test]
fn a_part_of_an_address_or_name_is_never_taken_for_a_domain() {
    for line in [
        "john.smith @example.com",
        "j.doe@example .co.uk",
        "j.doe@example. co.uk",
        "Shop.com, Inc. <phish@example.com>",
    ] {
        read("list", line).assert(&[], &[(1, "")]);
    }
    read("list", "Shop.com: Service <phish@example.com>").assert_clean(&["phish@example.com"]);
    read("list", "@a.test @b.test").assert_clean(&["@a.test", "@b.test"]);
    read("list", ".*@example.com").assert(&[], &[(1, "between slashes")]);
}

#[test]
fn a_remark_that_starts_like_an_action_lets_nobody_through() {
    let exim = "a.test: relay abuse\nb.test: info from the desk\nc.test: ok\nd.test: HOLD look\n";
    read("list", exim).assert_clean(&["a.test", "b.test", "c.test OK", "d.test HOLD look"]);
    read("list", "a.test relay abuse").assert_clean(&["a.test"]);
}

#[test]
fn text_is_never_taken_for_raw_fingerprints() {
    read_as(Format::Fingerprints, "# éé\nc261875210bf9202\n").assert_clean(&["c261875210bf9202"]);
    let options =
        bloomgate::list::ReadOptions { format: Format::Fingerprints, ..Default::default() };
    let page = super::try_read("list", "<html>Störung!!</html>\n", &options);
    assert!(page.unwrap_err().contains("HTML"));
}

#[test]
fn written_entries_that_hold_typeset_quotes_read_back_unchanged() {
    let entries = ["<“*@x.test”>", "\"“a\"@x.test"];
    read("list", entries.join("\n")).assert_clean(&entries);
}

#[test]
fn typeset_quotes_mean_what_typed_ones_do() {
    let lines = "“a@x.test”\n‘b@x.test’ OK\n„x.test“\n«<c@x.test>»\n“d@x.test, e@x.test”\n“Jo Doe” <f@x.test>";
    let entries =
        ["a@x.test", "b@x.test OK", "x.test", "c@x.test", "d@x.test", "e@x.test", "f@x.test"];
    read("list", lines).assert_clean(&entries);
}

#[test]
fn spamassassin_withdraws_an_earlier_entry_and_no_later_one() {
    let rules = "blacklist_from a@x.test b@x.test\nwhitelist_from a@x.test c@x.test\n\
        unblacklist_from A@x.test\nunwelcomelist_from c@x.test\nunblocklist_from d@x.test\n\
        blocklist_from d@x.test\n";
    let kept = ["b@x.test BLOCK", "a@x.test OK", "d@x.test BLOCK"];
    read("local.cf", rules).assert(&kept, &[(5, "withdraws")]);
}

#[test]
fn spamassassin_lines_count_only_in_a_branch_that_may_be_taken() {
    let rules = "if (0)\n  whitelist_from a@x.test\n  if (1)\n    blacklist_from b@x.test\n  endif\n\
        else\n  blacklist_from c@x.test\nendif\n\
        if (version >= 4.000000)\n  welcomelist_from d@x.test\nendif\nblacklist_from e@x.test\n";
    let read = read("local.cf", rules);
    read.assert_clean(&["c@x.test BLOCK", "d@x.test OK", "e@x.test BLOCK"]);
    assert_eq!(read.notices, []);
}

#[test]
fn spamassassin_conditions_take_the_branch_that_version_4_takes() {
    let can = "can(Mail::SpamAssassin::Conf::feature_welcomelist_blocklist)";
    let spf = "Mail::SpamAssassin::Plugin::SPF";
    for (condition, holds) in [
        (format!("if {can}"), true),
        (format!("if !{can}"), false),
        (format!("if !({can})"), false),
        (format!("ifplugin {spf}"), true),
        (format!("if !plugin({spf})"), false),
        (format!("if !(!plugin ({spf}))"), true),
        (format!("if plugin(Own::Plugin) || {can}"), true),
        (format!("if (version < 3.004002) && plugin(Own::Plugin) || !{can}"), false),
        ("if (version >= 3.004000 && version < 5)".into(), true),
        ("if !((version >= 4.000000))".into(), false),
        ("if 0#off".into(), false),
    ] {
        let rules = format!(
            "{condition}\n  welcomelist_from a@x.test\nelse\n  blocklist_from b@x.test\nendif\n"
        );
        let read = read("local.cf", rules);
        assert_eq!(
            read.texts(),
            [if holds { "a@x.test OK" } else { "b@x.test BLOCK" }],
            "{condition}"
        );
        assert!(read.problems.is_empty() && read.notices.is_empty(), "{condition}");
    }
}

#[test]
fn an_unknown_spamassassin_condition_lets_no_more_mail_pass() {
    let deep = format!("if {}1", "(".repeat(100_000));
    for condition in [
        "ifplugin Own::Plugin",
        "if !can(Own::Plugin::has_it)",
        "if (version >= 4.000001)",
        "if version == 4.000000",
        "if perl_version >= 5.010000",
        "if 1 - 1",
        &deep,
    ] {
        let rules = format!(
            "blocklist_from a@x.test\nwelcomelist_from b@x.test\n{condition}\n\
            welcomelist_from c@x.test\nunblocklist_from a@x.test\nunwelcomelist_from b@x.test\n\
            else\nwelcomelist_from d@x.test\nblocklist_from e@x.test\nendif\n"
        );
        let read = read("local.cf", rules);
        let left_out = [4, 5, 8].map(|line| (line, "would let mail pass"));
        read.assert(&["a@x.test BLOCK", "e@x.test BLOCK"], &left_out);
        assert_eq!(read.notices, [6, 9].map(|line| (line, super::Concern::Conditional)));
    }
}

#[test]
fn a_remark_that_begins_with_if_opens_no_block() {
    let read = read("list", "if in doubt, ask first\na@x.test OK\n");
    assert_eq!(read.texts(), ["a@x.test OK"]);
}

#[test]
fn spamassassin_conditions_hold_however_far_down_the_first_sender_stands() {
    let block = "if (0)\nwhitelist_from a@x.test\nendif\n";
    read("local.cf", "score RULE 1.0\n".repeat(5000) + block).assert_clean(&[]);
    let mixed = read("list", "spam@example.com\n".repeat(5000) + block);
    assert_eq!(mixed.entries.len(), 5000);
}

#[test]
fn a_line_with_too_many_continuations_is_reported_whole() {
    let table = |count| {
        format!("a@x.test REJECT go\n{}  b.test\nc@x.test REJECT\n", "  away\n".repeat(count))
    };
    assert_eq!(read("sender_access", table(999)).entries.len(), 2);
    for count in [1000, 5000] {
        read("sender_access", table(count)).assert(&["c@x.test REJECT"], &[(1, "continue")]);
    }
}
