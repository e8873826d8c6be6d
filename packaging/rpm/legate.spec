# packaging/build prepares the files, and defines the macros `stage` and `package_version`.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: legate
Version: %{package_version}
Release: 1
Summary: Agent that lets a platform act in a network without being trusted
License: Apache-2.0
Requires: ca-certificates
Requires: systemd >= 252
Requires(post): systemd

%description
Legate opens one outbound websocket to a control plane and receives signed
jobs. For each call, it fetches the credential from a local secret store. It
calls only the targets that the local allowlist allows.

%install
cp -a %{stage}/. %{buildroot}

%post
systemd-sysusers legate.conf
systemd-tmpfiles --create legate.conf
# The config does not belong to the package, so an upgrade or a removal does not change it.
[ -e /etc/legate/agent.toml ] || legate --config-dir /etc/legate init
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart legate.service || :
fi

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now legate.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
/usr/bin/legate
/usr/lib/systemd/system/legate.service
/usr/lib/sysusers.d/legate.conf
/usr/lib/tmpfiles.d/legate.conf
/usr/share/bash-completion/completions/legate
/usr/share/fish/vendor_completions.d/legate.fish
/usr/share/zsh/site-functions/_legate
/usr/share/legate
%doc /usr/share/doc/legate
%doc /usr/share/man/man1/legate*.1.gz
%license /usr/share/licenses/legate
