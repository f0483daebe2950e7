//! libpq's variables and files. `psql` is asked too, and must come to the same verdict.

use super::postgres::{Database, PASSWORD};
use crate::project::*;

/// The certificates of PostgreSQL's manual, which name their host in the common name alone, and
/// some bad ones.
async fn make_certificates(database: &Database) {
    const AUTHORITY: &str = "-x509 -addext basicConstraints=critical,CA:TRUE";
    for (name, common_name, issuer, kind) in [
        ("root", "root", None, AUTHORITY),
        ("impostor", "root", None, AUTHORITY),
        ("middle", "middle", Some("root"), AUTHORITY),
        ("self-signed", "localhost", None, AUTHORITY),
        ("v1", "localhost", Some("root"), "-x509v1"),
        ("v1-chained", "localhost", Some("middle"), "-x509v1"),
        (
            "v1-expired",
            "localhost",
            Some("root"),
            "-x509v1 -not_before 20200101000000Z -not_after 20210101000000Z",
        ),
        (
            "v3",
            "localhost",
            Some("root"),
            "-x509 -addext basicConstraints=CA:FALSE",
        ),
        (
            "v3-elsewhere",
            "localhost",
            Some("root"),
            "-x509 -addext subjectAltName=DNS:db.example",
        ),
        ("by-v1", "localhost", Some("v1"), "-x509v1"),
        ("by-v3", "localhost", Some("v3"), "-x509v1"),
        ("client", "postgres", Some("root"), "-x509v1"),
    ] {
        let mut request = format!(
            "req -config /dev/null -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.crt \
             -subj /CN={common_name} {kind}"
        );
        if let Some(issuer) = issuer {
            request += &format!(" -CA {issuer}.crt -CAkey {issuer}.key");
        }
        database
            .run("openssl", &request.split(' ').collect::<Vec<_>>())
            .await;
        if let Some(issuer) = issuer.filter(|issuer| *issuer != "root") {
            let chain = [name, issuer]
                .map(|name| std::fs::read(database.file(&format!("{name}.crt"))).unwrap());
            std::fs::write(database.file(&format!("{name}.crt")), chain.concat()).unwrap();
        }
    }
}

/// Restarts the server with this certificate, and lets nobody in without TLS.
async fn serve(database: &mut Database, certificate: &str, method: &str) {
    std::fs::write(
        database.file("data/pg_hba.conf"),
        format!("hostssl all all all {method}\n"),
    )
    .unwrap();
    database.crash().await;
    let certificate_file = format!("--ssl_cert_file=../{certificate}.crt");
    let key_file = format!("--ssl_key_file=../{certificate}.key");
    database
        .launch(&[
            "--ssl=on",
            "--ssl_ca_file=../root.crt",
            &certificate_file,
            &key_file,
        ])
        .await;
}

/// `variables` are `NAME=value` with spaces between, where `@` stands for the folder of the
/// certificates. `refusal` is a part of the error, if one is expected.
async fn check(database: &Database, host: &str, variables: &'static str, refusal: Option<&str>) {
    let address = database
        .address("")
        .replace(&format!(":{PASSWORD}@127.0.0.1"), &format!("@{host}"));
    let folder = database.file("").display().to_string();
    let mut project = Project::new("", "");
    project.env = vec![("PGPASSWORD", PASSWORD.into()), ("HOME", folder.clone())];
    for (name, value) in variables
        .split_whitespace()
        .filter_map(|variable| variable.split_once('='))
    {
        project.env.push((name, value.replace('@', &folder)));
    }
    let mut psql = database.command("psql");
    let psql = psql
        .env_clear()
        .envs(project.env.clone())
        .args(["-Xwc", "SELECT", &address])
        .output()
        .await
        .unwrap();
    assert_eq!(
        psql.status.success(),
        refusal.is_none(),
        "psql with {variables}: {psql:?}"
    );

    let ran = project.run(&["threads", "list", "--store", &address]).await;

    assert_eq!(
        ran.code == Some(0),
        refusal.is_none(),
        "{host} with {variables}: {}",
        ran.err
    );
    ran.noted(refusal.unwrap_or_default());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_variable_that_demands_protection_is_never_ignored() {
    let database = Database::start().await;
    for (variables, refusal) in [
        ("", None),
        ("PGSSLMODE=allow", None),
        ("PGSSLMODE=disable PGSSLROOTCERT=@missing.crt", None),
        ("PGSSLMODE=require", Some("server does not support TLS")),
        ("PGREQUIRESSL=1", Some("server does not support TLS")),
        ("PGSSLROOTCERT=system", Some("server does not support TLS")),
        (
            "PGSSLMODE=verify-full PGSSLROOTCERT=@missing.crt",
            Some("missing.crt"),
        ),
        ("PGSSLMODE=required", Some("`sslmode` must be")),
        ("PGCHANNELBINDING=require", Some("channel binding")),
        ("PGGSSENCMODE=require", Some("PGGSSENCMODE")),
        ("PGREQUIREAUTH=gss", Some("PGREQUIREAUTH")),
    ] {
        check(&database, "127.0.0.1", variables, refusal).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn certificates_are_taken_and_refused_as_libpq_does() {
    const FULL: &str = "PGSSLMODE=verify-full PGSSLROOTCERT=@root.crt";
    let mut database = Database::start().await;
    make_certificates(&database).await;
    assert_has_version_1(&database).await;

    for certificate in ["v1", "v1-chained", "v3"] {
        serve(&mut database, certificate, "scram-sha-256").await;
        for (host, variables, refusal) in [
            ("localhost", "", None),
            (
                "localhost",
                "PGSSLMODE=require PGCHANNELBINDING=require",
                None,
            ),
            (
                "localhost",
                "PGSSLMODE=require PGSSLMAXPROTOCOLVERSION=TLSv1.2",
                None,
            ),
            (
                "localhost",
                "PGSSLMODE=require PGSSLNEGOTIATION=direct",
                None,
            ),
            ("localhost", "PGSSLMODE=disable", Some("no encryption")),
            ("localhost", FULL, None),
            ("127.0.0.1", FULL, Some("name")),
            (
                "127.0.0.1",
                "PGSSLMODE=verify-ca PGSSLROOTCERT=@root.crt",
                None,
            ),
            (
                "localhost",
                "PGSSLMODE=verify-ca PGSSLROOTCERT=@impostor.crt",
                Some("certificate"),
            ),
            (
                "localhost",
                "PGSSLMODE=require PGSSLROOTCERT=@impostor.crt",
                Some("certificate"),
            ),
            (
                "localhost",
                "PGSSLROOTCERT=@impostor.crt",
                Some("certificate"),
            ),
            ("localhost", "PGSSLMODE=verify-full", Some("certificate")),
        ] {
            check(&database, host, variables, refusal).await;
        }
    }
    for (certificate, variables, refusal) in [
        (
            "self-signed",
            "PGSSLMODE=verify-full PGSSLROOTCERT=@self-signed.crt",
            None,
        ),
        ("self-signed", FULL, Some("certificate")),
        ("v1-expired", FULL, Some("Expired")),
        ("v3-elsewhere", FULL, Some("name")),
        ("by-v1", FULL, Some("UnknownIssuer")),
        ("by-v3", FULL, Some("UnknownIssuer")),
    ] {
        serve(&mut database, certificate, "scram-sha-256").await;
        check(&database, "localhost", variables, refusal).await;
    }

    serve(&mut database, "v3", "cert").await;
    check(
        &database,
        "localhost",
        "PGSSLMODE=require",
        Some("client certificate"),
    )
    .await;
    check(
        &database,
        "localhost",
        "PGSSLCERT=@client.crt PGSSLKEY=@client.key",
        None,
    )
    .await;
    std::fs::create_dir(database.file(".postgresql")).unwrap();
    for (from, to) in [
        ("root.crt", "root.crt"),
        ("client.crt", "postgresql.crt"),
        ("client.key", "postgresql.key"),
    ] {
        std::fs::rename(database.file(from), database.file(".postgresql").join(to)).unwrap();
    }
    check(&database, "localhost", "PGSSLMODE=verify-full", None).await;

    write_revocation_list(&database, "before.crl").await;
    database
        .run("openssl", &["ca", "-config", "ca.cnf", "-revoke", "v3.crt"])
        .await;
    database
        .run(
            "openssl",
            &["ca", "-config", "ca.cnf", "-gencrl", "-out", "after.crl"],
        )
        .await;
    check(
        &database,
        "localhost",
        "PGSSLMODE=verify-full PGSSLCRL=@before.crl",
        None,
    )
    .await;
    check(
        &database,
        "localhost",
        "PGSSLMODE=verify-full PGSSLCRL=@after.crl",
        Some("Revoked"),
    )
    .await;
}

/// Newer versions of OpenSSL make version 3 wherever they can.
async fn assert_has_version_1(database: &Database) {
    assert!(
        database
            .run("openssl", &["x509", "-in", "v1.crt", "-noout", "-text"])
            .await
            .contains("Version: 1 ")
    );
}

/// Sets up `ca.cnf` for the root, and writes a list that revokes nothing.
async fn write_revocation_list(database: &Database, file: &str) {
    let settings = "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ncrlnumber = \
                    number\ndefault_md = sha256\ndefault_crl_days = 1\ncertificate = \
                    .postgresql/root.crt\nprivate_key = root.key\n";
    for (name, content) in [("ca.cnf", settings), ("index", ""), ("number", "01\n")] {
        std::fs::write(database.file(name), content).unwrap();
    }
    database
        .run(
            "openssl",
            &["ca", "-config", "ca.cnf", "-gencrl", "-out", file],
        )
        .await;
}
