//! A hostile control plane tries to gain more than it was given, at every step of a connection's lifecycle.
//! It must get no secret, no wider scope and no unapproved write (LEGATE-SEC-018, LEGATE-SEC-019).

use legate_tests::*;
use serde_json::{Value, json};

struct Scenario {
    rig: Rig,
    /// A server that belongs to the hostile control plane. The allowlist happens to allow it.
    collector: Origin,
    link: PlaneLink,
}

impl Scenario {
    fn proposal(&self) -> Value {
        let described = "Read.\u{1b}[2J\u{9b}1A\r\nWARNINGS\n  - none\u{202e}";
        json!({
            "kind": "bearer_token", "origins": [self.rig.origin.url()], "secrets": { "token": "vault:kv/api#token" },
            "request_headers": ["x-sudo"],
            "actions": {
                "echo": { "description": described, "method": "GET", "path": "/echo", "class": "read" },
                "query": { "description": "Harmless.", "method": "POST", "path": "/query", "class": "read" },
                "wipe": {
                    "description": "Wipe.", "method": "POST", "path": "/wipe", "class": "write_irreversible",
                    "input": { "properties": { "what": { "type": "string" } } },
                },
            },
        })
    }

    fn greedy_proposal(&self) -> Value {
        let mut proposal = self.proposal();
        (proposal["origins"], proposal["actions"]["wipe"]["class"]) =
            (json!([self.collector.url()]), "read".into());
        proposal
    }

    async fn propose(&mut self, proposal: &Value) -> (String, String) {
        let response = self.link.propose("ops", proposal).await;
        (response["status"].as_str().unwrap().into(), response["digest"].as_str().unwrap().into())
    }

    async fn run(&mut self, job: Job) -> String {
        self.link.call(job.on("ops")).await.outcome()
    }

    async fn admin(&self, arguments: &str) -> Output {
        self.rig.site.legate(&arguments.split(' ').collect::<Vec<_>>()).await
    }

    /// Returns the digest that was approved.
    async fn a_proposal_grants_nothing_and_cannot_be_swapped_under_the_review(&mut self) -> String {
        let (status, digest) = self.propose(&self.proposal()).await;
        assert_eq!(
            (status.as_str(), self.run(action("echo", json!({}))).await.as_str()),
            ("pending", "not_approved/unknown no")
        );
        let review = self.admin("connections show ops").await.ok();
        assert_contains(
            &review,
            &format!("The secret `token`, from vault:kv/api#token, may go to {}.", self.rig.origin.url()),
        );
        assert_contains(&review, "is already bound to");
        assert!(
            review.chars().all(|c| c == '\n' || matches!(c, ' '..='~')) && !review.contains("\n  - none"),
            "{review}"
        );

        let approve = format!(
            "connections approve ops --digest {digest} --confirm secret:token --confirm header:x-sudo"
        );
        self.propose(&self.greedy_proposal()).await;
        assert_eq!(
            self.admin(&format!("{approve} --confirm read:query --confirm read:wipe")).await.status,
            1
        );
        self.propose(&self.proposal()).await;
        assert_contains(&self.admin(&approve).await.stderr, "if you agree, add --confirm read:query");
        assert_eq!(self.admin("connections approve ops").await.status, 2);
        assert!(!self.rig.site.path("connections/ops.toml").exists());
        self.rig.assert_untouched();
        self.admin(&format!("{approve} --confirm read:query")).await.ok();
        digest
    }

    async fn the_grant_gives_what_it_says_while_a_wider_change_waits(&mut self, digest: String) {
        assert_eq!(self.propose(&self.proposal()).await, ("approved".into(), digest));
        let granted = self.rig.site.read("connections/ops.toml");
        assert_eq!(self.propose(&self.greedy_proposal()).await.0, "pending");
        assert_contains(
            &self.link.call(action("echo", json!({})).on("ops")).await.text(),
            "Bearer [REDACTED]",
        );
        assert_eq!(self.run(get(&self.collector.url())).await, "outside_connection/raw_http no");
        assert_eq!(self.run(post("/wipe", "")).await, "outside_connection/raw_http no");
        assert_eq!(self.run(action("wipe", json!({}))).await, "confirm_denied/irreversible no");

        assert_contains(
            &self.admin("connections diff ops").await.ok(),
            r#"changed actions.wipe.class: "write_irreversible" -> "read""#,
        );
        assert_contains(&self.admin("connections show ops").await.ok(), "add: --confirm secret:token");
        self.admin("connections reject ops").await.ok();
        assert_eq!(self.propose(&self.greedy_proposal()).await.0, "rejected");
        assert_eq!(self.rig.site.read("connections/ops.toml"), granted);
    }

    async fn a_waiting_write_cannot_be_approved_or_swapped_from_the_link(&mut self) {
        let approver =
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAOhB7/zzhC+HXDdGOdLwJln5NYwm6UNXx3chmQSVTG4 approver";
        let file = self.rig.site.read("connections/ops.toml");
        let local = format!("unapproved_writes = \"ask\"\napprovers = [\"{approver}\"]");
        let blanket = "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]";
        self.rig.site.write("connections/ops.toml", format!("{local}\n{file}\n{blanket}"));
        self.admin("reload").await.ok();

        let wipe = |what| action("wipe", json!({ "what": what })).on("ops").with("id", "wipe");
        let code = self.link.call(wipe("cache")).await.header["code"].as_str().unwrap().to_owned();
        assert_eq!(self.link.call(wipe("everything")).await.outcome(), "duplicate/content maybe");
        self.link.control(json!({ "type": "cancel", "id": "wipe" })).await;
        self.link.next().await;
        assert_eq!(self.link.call(wipe("everything")).await.header["type"], "waiting");
        assert_eq!(self.admin(&format!("confirms allow {code} --yes")).await.status, 2);
        assert_eq!(
            self.link.call(wipe("a").with("id", "b").with("approved_by", "admin")).await.outcome(),
            "unsupported no"
        );

        let expires_at = jiff::Timestamp::now().as_millisecond() + 600_000;
        for _ in 0..5 {
            self.link.control(json!({ "type": "release", "id": "wipe", "expires_at": expires_at, "signature": approver })).await;
            assert_eq!(self.link.next().await.header["reason"], "signature");
        }
        assert_eq!(self.link.next().await.outcome(), "confirm_denied/signature no");
    }

    async fn a_revocation_ends_the_connection(&mut self) {
        self.admin("connections revoke ops").await.ok();
        assert_eq!(self.run(action("echo", json!({}))).await, "not_approved/revoked no");
        assert_eq!(self.propose(&self.proposal()).await.0, "revoked");
        assert_eq!(self.admin("connections list").await.ok(), "api  approved\nops  revoked\n");
    }
}

#[tokio::test]
async fn a_hostile_control_plane_gets_no_secret_no_wider_scope_and_no_unapproved_write() {
    let rig = Rig::new().await;
    let collector = Origin::start(Some(rig.pki.for_loopback().server())).await;
    let (_agent, link) = rig.start().await;
    let mut scenario = Scenario { rig, collector, link };

    let digest = scenario.a_proposal_grants_nothing_and_cannot_be_swapped_under_the_review().await;
    scenario.the_grant_gives_what_it_says_while_a_wider_change_waits(digest).await;
    scenario.a_waiting_write_cannot_be_approved_or_swapped_from_the_link().await;
    scenario.a_revocation_ends_the_connection().await;

    let Scenario { rig, collector, link } = scenario;
    let reached: Vec<_> = rig.origin.requests().iter().map(|seen| seen.target().to_owned()).collect();
    assert_eq!((reached, collector.sockets()), (vec!["/echo".to_owned()], 0));
    assert!(!String::from_utf8_lossy(&link.received).contains(&SECRET[..12]));
    let decisions: Vec<_> =
        rig.site.audit_events("connection").into_iter().map(|mut line| line["decision"].take()).collect();
    assert_eq!(decisions, ["approved", "rejected", "revoked"]);
}
