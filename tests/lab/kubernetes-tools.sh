# shellcheck shell=bash
# Installers for the programs that the chart's and the image's tests need. Source it after tools.sh.

need_kubernetes_install_tools() {
    need_from_conda helm kubernetes-helm
    need_from_conda kubectl kubernetes-client
    # Only root runs the image.
    ((EUID == 0)) || return 0
    have buildah || from_apt buildah
    have setpriv || from_apt util-linux
    [[ -s /etc/ssl/certs/ca-certificates.crt ]] || from_apt ca-certificates
}
