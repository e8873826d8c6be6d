//! Secret reference in, secret out: Vault, AWS, files and the environment.
