# packaging/build-rpm builds the program, and defines the macros that say where it is.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global unitdir /usr/lib/systemd/system

Name:           bloomgate
Version:        %{program_version}
Release:        1
Summary:        Tells a mail server whether a mail is on a blacklist, and why
License:        MIT
Group:          System/Daemons
Provides:       user(bloomgate) group(bloomgate)
Requires(pre):  /usr/sbin/useradd
Requires(post): util-linux
Recommends:     ca-certificates

%description
A daemon that Postfix, Sendmail, Exim and OpenSMTPD ask about each sender.
It reads the lists you have, from access tables to feeds of many millions
of entries, and explains every verdict.

%install
cd "%{built}"
install -D -m 755 bloomgate %{buildroot}/usr/bin/bloomgate
install -D -m 644 -t %{buildroot}/usr/share/man/man1 man/*
install -D -m 644 completions/bloomgate.bash %{buildroot}/usr/share/bash-completion/completions/bloomgate
install -D -m 644 -t %{buildroot}/usr/share/zsh/site-functions completions/_bloomgate
install -D -m 644 -t %{buildroot}/usr/share/fish/vendor_completions.d completions/bloomgate.fish
install -d %{buildroot}/usr/share/doc
cp -r doc %{buildroot}/usr/share/doc/bloomgate
cd "%{checkout}"
install -D -m 644 -t %{buildroot}/etc/bloomgate packaging/bloomgate.toml
install -D -m 644 -t %{buildroot}/etc/bloomgate/lists lists/*.txt
install -D -m 644 -t %{buildroot}%{unitdir} systemd/*
install -D -m 644 -t %{buildroot}/usr/share/licenses/bloomgate LICENSE
ln -sf ../../licenses/bloomgate/LICENSE %{buildroot}/usr/share/doc/bloomgate/LICENSE
install -d %{buildroot}/var/lib/bloomgate

%pre
getent passwd bloomgate >/dev/null ||
    useradd --system --user-group --home-dir /var/lib/bloomgate --shell /sbin/nologin bloomgate

%post
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || :
systemctl --quiet is-active bloomgate.service || exit 0
# The old daemon keeps answering while the new version compiles. If the new one cannot load the
# settings or the lists, a restart could stop all mail.
if (cd / && runuser -u bloomgate -- /usr/bin/bloomgate compile); then
    systemctl restart bloomgate.service || :
else
    echo "bloomgate: not restarted. Correct the above, then run: systemctl restart bloomgate" >&2
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    cd %{unitdir} && systemctl disable --now bloomgate-*.socket bloomgate.service || :
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
/usr/bin/bloomgate
/usr/share/man/man1/*
/usr/share/bash-completion/completions/bloomgate
/usr/share/zsh/site-functions/_bloomgate
/usr/share/fish/vendor_completions.d/bloomgate.fish
%{unitdir}/*
%dir /etc/bloomgate
%dir /etc/bloomgate/lists
%config(noreplace) /etc/bloomgate/bloomgate.toml
%config(noreplace) /etc/bloomgate/lists/*.txt
%doc /usr/share/doc/bloomgate
%license /usr/share/licenses/bloomgate
%dir %attr(0750, bloomgate, bloomgate) /var/lib/bloomgate

%changelog
* %{day} %{packager} - %{program_version}-1
- The changes are in CHANGELOG.md.
