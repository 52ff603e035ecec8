use data_encoding::BASE64_MIME;
use fastrand::Rng;

use crate::extract::link::{MAX_DEPTH, MAX_LINKS, MAX_TEXT_BYTES, MAX_URL_BYTES};
use crate::extract::mime::BLOCK_BYTES;
use crate::extract::{Link, LinkLimit, LinkScanner};

const HTML: &str = "Content-Type: text/html";
const MIXED: &str = "Content-Type: multipart/mixed; boundary=b";

fn scanner(headers: &str) -> LinkScanner {
    let mut scanner = LinkScanner::default();
    for (name, value) in headers.lines().filter_map(|line| line.split_once(':')) {
        scanner.header(name.as_bytes(), value.as_bytes());
    }
    scanner
}

fn printed(scanner: LinkScanner) -> Result<String, LinkLimit> {
    let text = |link| match link {
        Link::Host(text) | Link::Mailto(text) => text,
        Link::Ip(address) => address.to_string(),
    };
    Ok(scanner.finish()?.into_iter().map(text).collect::<Vec<_>>().join(" "))
}

fn links(headers: &str, body: impl AsRef<[u8]>) -> Result<String, LinkLimit> {
    let mut scanner = scanner(headers);
    scanner.body(body.as_ref());
    printed(scanner)
}

/// With either line ending, in random chunks, and with the end of a block at random places.
#[track_caller]
fn assert_links(headers: &str, body: &str, expected: &str) {
    let mut random = Rng::with_seed(1);
    for body in [body.to_owned(), body.replace('\n', "\r\n")] {
        assert_eq!(links(headers, &body).as_deref(), Ok(expected), "{body}");
        for most in [1, 3, 9, 50] {
            let (mut scanner, mut rest) = (scanner(headers), body.as_bytes());
            while let Some(chunk) = rest.split_off(..random.usize(1..=most)) {
                scanner.body(chunk);
            }
            scanner.body(rest);
            assert_eq!(printed(scanner).as_deref(), Ok(expected), "in chunks: {body}");
            let shift = random.usize(..body.len().min(BLOCK_BYTES));
            let shifted = "\n".repeat(BLOCK_BYTES - shift) + &body;
            assert_eq!(links(headers, shifted).as_deref(), Ok(expected), "at {shift}: {body}");
        }
    }
}

#[test]
fn hosts_in_text_are_read_as_a_browser_reads_them() {
    for (text, expected) in [
        (
            "See HTTPS://WWW.A.example/offer, http://b.example. (ftp://c.example)",
            "www.a.example b.example c.example",
        ),
        (
            "www.a.example, <www.b.example>...www.c.example...more",
            "www.a.example www.b.example www.c.example",
        ),
        ("awww.so a@www.a.example www.me@b.example www. http: a.example", ""),
        ("http://a.example@b.example/ http://u:p@c.example:80", "b.example c.example"),
        ("http://a.example\\@b.example http://c.example#@d.example", "a.example c.example"),
        ("http://%61.example http:\\\\b.example./", "a.example b.example"),
        (
            "http://3221225985/ http://0xc0.0.02.2 http://[::ffff:192.0.2.3]:8/",
            "192.0.2.1 192.0.2.2 192.0.2.3",
        ),
        ("http://bücher.example http://ａ。example/", "xn--bcher-kva.example a.example"),
        ("请看http://example.net了解，“http://exa\u{200b}mple.org”", "example.net example.org"),
        ("http://xn--a.b.example", "xn--a.b.example"),
        ("http://a.example/?u=http://b.example/www.c.example", "a.example"),
        (
            "[http://a.example/x](http://b.example) http://c.example,www.d.example",
            "a.example b.example c.example www.d.example",
        ),
        ("mailto:drop@a.example. http://a.example http://A.example", "drop@a.example a.example"),
    ] {
        assert_links("", text, expected);
    }
}

#[test]
fn links_in_html_are_found_and_its_other_urls_are_not() {
    for (html, expected) in [
        ("<A title='>' HREF = http://a.example>www.b.example</A>c", "a.example www.b.example"),
        (
            "<img/src='//a.example'><form action=\"https:b.example\"><base href=\\\\c.example>",
            "a.example b.example c.example",
        ),
        (
            "<a href=' ht\ntp://a.exa\tmple'><a href='&#104ttp&colon;//b&period;ex&#x000061;mple'>",
            "a.example b.example",
        ),
        ("<meta content=\"0; URL='http://a.example'\" http-equiv=refresh>", "a.example"),
        (
            "<p style='background:URL( &quot;//a.example&quot;)'><style>@import 'http://\\62 .example';</style>",
            "a.example b.example",
        ),
        ("<img srcset='//a.example/1 1x, //b.example/2 2x'>", "a.example b.example"),
        (
            "<a href='mailto:a%40b.example,c@d.example?subject=e@f.example&amp;CC=g@h.example'>",
            "a@b.example c@d.example g@h.example",
        ),
        (
            "www.ex<b>am</b><!-- x -->ple.net&nbsp;<i>http://example.org</i>More<p>x",
            "www.example.net example.org",
        ),
        (
            "<!--[if mso]><v:rect href='http://a.example'><![endif]--><!--><a href=//b.example>",
            "a.example b.example",
        ),
        ("<!--#never closed><a href=//a.example>", "a.example"),
        ("<!--[if x]><p title='--><a href=//a.example>'>", "a.example"),
        (
            "<title><!--</title><a href=//a.example>--><svg><script/><a href=//b.example>",
            "a.example b.example",
        ),
        (
            "<!DOCTYPE html PUBLIC \"x\" \"http://a.example/x.dtd\"><html xmlns='http://b.example' \
             xmlns:o='http://c.example'><style>@namespace url(http://d.example);</style>\
             <!-- <a href=http://e.example> --><script>'http://f.example'</script>\
             <a href='g.example/x'><img src='cid:h@i.example' alt='http://j.example'>",
            "",
        ),
    ] {
        assert_links(HTML, html, expected);
    }
}

#[test]
fn parts_are_decoded() {
    let quoted = "Content-Transfer-Encoding: Quoted-Printable";
    assert_links(quoted, "1 == 2 =ZZ ht=\ntp://a=2Eexa= \t\nmple", "a.example");
    let flowed = "Content-Type: text/plain; format=flowed; delsp=yes";
    assert_links(
        flowed,
        ">> http://a.exa \n>> mple  \n>> b www.c.example\nd",
        "a.example www.c.example",
    );
    assert_links("Content-Type: text/plain; format=flowed", "www.a.example \nb", "www.a.example");
    assert_links(
        "Content-Type: text/plain; charset=utf-7",
        "www.+AGEAYg-.example",
        "www.ab.example",
    );
    let base64 = "Content-Transfer-Encoding: base64";
    assert_links(
        base64,
        "d3d3Lg==\nYS5l!eGFt\ncGxlIA==\n-- \nwww.list.example",
        "www.a.example www.list.example",
    );
    let units = || "www.ü.example".encode_utf16();
    for (charset, bytes) in [
        ("latin1", b"www.\xfc.example".to_vec()),
        ("utf-16", units().flat_map(u16::to_be_bytes).collect()),
        ("utf-16", units().flat_map(u16::to_le_bytes).collect()),
        ("x-none", [0xfeff].into_iter().chain(units()).flat_map(u16::to_le_bytes).collect()),
    ] {
        let headers = format!("{HTML}; charset={charset}\n{base64}");
        assert_links(
            &headers,
            &BASE64_MIME.encode(&bytes).replace('\r', ""),
            "www.xn--tda.example",
        );
    }
}

#[test]
fn nested_and_broken_parts_hide_nothing() {
    let link = "PGEgaHJlZj0vL2EuZXhhbXBsZT4=";
    let headers = "Content-Type: text/html\nContent-Transfer-Encoding:\n base64";
    let part = format!("{headers}\n\n{link}");
    let attached = BASE64_MIME.encode(part.as_bytes()).replace('\r', "");
    let image = "--b\nContent-Type: image/png\n\nhttp://no.example";
    for body in [
        format!("{image}\n--b \t\n{part}\n--b--\n"),
        format!("--b\nContent-Type: multipart/related;\n boundary=\"b 2\"\n\n--b 2\n{part}"),
        format!(
            "--b\nContent-Type: multipart/mixed; boundary=open\n\n--open\n\n{image}\n--b\n{part}"
        ),
        format!("--b\nContent-Type: message/rfc822\n\nSubject: x\n{part}\n--b--"),
        format!("--b\nContent-Type: multipart/digest; boundary=d\n\n--d\n\n{part}\n--d--"),
        format!(
            "--b\nContent-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n{attached}"
        ),
        format!("--b\nContent-Disposition: attachment\n{part}"),
        format!("--b\n{headers}\n{link}\n--b--"),
        format!("--b\nno header\n{part}"),
        format!("--b\nContent-Type: image/png\n{part}"),
        format!("{image}\n--b--\n--b\n{part}"),
        "--b\n\ntext\n--b?\nContent-Type: image/png\n\nhttp://a.example".into(),
        "--other\n\nhttp://a.example".into(),
    ] {
        assert_links(MIXED, &body, "a.example");
    }
}

#[test]
fn padding_does_not_push_a_host_out_of_sight() {
    let long = |text: &str| text.repeat(2 * MAX_URL_BYTES);
    for html in [
        format!("<a href='{}http://{}a.example'>", long(" "), long("\n")),
        format!("<a href='&#{}104;ttp://a.example/{}'>", long("0"), long("x")),
        format!("<img src='data:;base64,{}'><a {} href=//a.example>", long("A"), long("x")),
        format!("<!--{}--><a href=//a.example>", long("x")),
    ] {
        assert_eq!(links(HTML, html).as_deref(), Ok("a.example"));
    }
    let login = format!("http://{}@a.example", long("u"));
    assert_eq!(links("", &login), Err(LinkLimit::Url));
    assert_eq!(links(HTML, format!("<a href='{login}'>")), Err(LinkLimit::Url));
}

#[test]
fn memory_does_not_grow_with_attachments_or_text() {
    let mut scanner = scanner(MIXED);
    for (start, line) in [("image/png\n\n", "AAAA\n"), ("text/html\n\n<p x='", "<p>word ")] {
        scanner.body(format!("\n--b\nContent-Type: {start}").as_bytes());
        let chunk = line.repeat(10_000);
        (0..100).for_each(|_| scanner.body(chunk.as_bytes()));
        assert!(scanner.held_bytes() < 4 * BLOCK_BYTES, "{}", scanner.held_bytes());
    }
    scanner.body(b"'>www.a.example");
    assert_eq!(printed(scanner).as_deref(), Ok("www.a.example"));
}

#[test]
fn padding_hides_no_link_in_an_attachment() {
    let attached = |kind: &str, padding: &str| {
        let headers = format!("Content-Type: text/{kind}\nContent-Disposition: attachment");
        links(MIXED, format!("--b\n{headers}\n\n{padding} http://a.example\n--b--"))
    };
    for kind in ["plain", "html"] {
        assert_eq!(attached(kind, &" ".repeat(5 << 20)).as_deref(), Ok("a.example"));
    }
    let hosts: String = (0..MAX_LINKS).map(|n| format!("http://h{n}.example\n")).collect();
    assert_eq!(attached("html", &hosts), Err(LinkLimit::Links));
}

#[test]
fn limits_refuse_a_mail_but_not_for_an_attached_file() {
    let hosts = |count| (0..count).map(|n| format!("http://h{n}.example\n")).collect::<String>();
    assert_eq!(links("", hosts(MAX_LINKS)).unwrap().split(' ').count(), MAX_LINKS);
    let too_many = hosts(MAX_LINKS + 1);
    assert_eq!(links("", &too_many), Err(LinkLimit::Links));
    let body = format!("--b\nContent-Disposition: attachment\n\n{too_many}--b\n\nwww.a.example");
    assert!(links(MIXED, body).unwrap().ends_with(" www.a.example"));

    assert_eq!(links(&format!("{HTML}{}", "; a=b".repeat(201)), "x"), Err(LinkLimit::Header));
    let semicolons = format!("{HTML}{}", ";".repeat(10_000));
    assert_eq!(links(&semicolons, "<a href=//a.example>").as_deref(), Ok("a.example"));
    let nested = |depth| format!("--b\n{MIXED}\n\n").repeat(depth - 1) + "--b\n\nwww.a.example";
    assert_eq!(links(MIXED, nested(MAX_DEPTH)).as_deref(), Ok("www.a.example"));
    assert_eq!(links(MIXED, nested(MAX_DEPTH + 1)), Err(LinkLimit::Depth));
    assert_eq!(links("", vec![b' '; MAX_TEXT_BYTES + 1]), Err(LinkLimit::Text));
}
