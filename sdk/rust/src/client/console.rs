//! A person's side: the control API.

use std::time::Duration;

use http::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;
use super::transport::{Call, Transport, malformed, segment};
use crate::{
    AgentInfo, AgentKey, Answer, Approval, ApprovalQuery, AuditPage, AuditQuery, AuditVerified, ConsentPage,
    FinishConnect, Kill, KillReceipt, Link, NewUser, Reloaded, RenewTask, Revive, Revived, SecretInfo,
    StartConnect, StartTask, Status, TaskInfo, TaskQuery, TokenReply, User,
};

#[derive(Clone)]
pub struct ConsoleClient {
    transport: Transport,
    key: SecretString,
}

impl ConsoleClient {
    pub fn new(url: &str, key: SecretString) -> Result<Self, Error> {
        Self::with_certificate_name(url, key, None)
    }

    /// For a listener that is dialled by address, but whose certificate carries another name.
    pub fn with_certificate_name(url: &str, key: SecretString, name: Option<&str>) -> Result<Self, Error> {
        Ok(Self { transport: Transport::new(url, name)?, key })
    }

    pub async fn status(&self) -> Result<Status, Error> {
        self.get("/v1/status").await
    }

    pub async fn reload(&self) -> Result<Reloaded, Error> {
        self.post("/v1/reload", &()).await
    }

    pub async fn secrets(&self) -> Result<Vec<SecretInfo>, Error> {
        self.get("/v1/secrets").await
    }

    /// The names of the stored secrets that have these SHA-256 digests, by digest.
    pub async fn secret_names(
        &self,
        digests: &[String],
    ) -> Result<std::collections::BTreeMap<String, String>, Error> {
        self.post("/v1/stored", &digests).await
    }

    pub async fn set_secret(&self, name: &str, value: Vec<u8>) -> Result<SecretInfo, Error> {
        let call = self.call(Method::PUT, &format!("/v1/secrets/{}", segment(name)));
        call.body("application/octet-stream", Ok(value)).reply().await
    }

    pub async fn remove_secret(&self, name: &str) -> Result<SecretInfo, Error> {
        self.call(Method::DELETE, &format!("/v1/secrets/{}", segment(name))).reply().await
    }

    pub async fn start_connect(&self, service: &str, start: &StartConnect) -> Result<ConsentPage, Error> {
        self.post(&format!("/v1/services/{}/connect", segment(service)), start).await
    }

    pub async fn finish_connect(&self, service: &str, finish: &FinishConnect) -> Result<SecretInfo, Error> {
        self.post(&format!("/v1/services/{}/connect/finish", segment(service)), finish).await
    }

    pub async fn users(&self) -> Result<Vec<User>, Error> {
        self.get("/v1/users").await
    }

    pub async fn add_user(&self, user: &User) -> Result<NewUser, Error> {
        self.post("/v1/users", user).await
    }

    /// Signs a browser in as this client's user.
    pub async fn sign_in_link(&self) -> Result<Link, Error> {
        self.post("/v1/sign-in-link", &()).await
    }

    /// Lets a user create a passkey, and cancels their earlier link.
    pub async fn enroll_link(&self, name: &str) -> Result<Link, Error> {
        self.post(&format!("/v1/users/{}/enroll", segment(name)), &()).await
    }

    pub async fn remove_user(&self, name: &str) -> Result<User, Error> {
        self.call(Method::DELETE, &format!("/v1/users/{}", segment(name))).reply().await
    }

    pub async fn agents(&self) -> Result<Vec<AgentInfo>, Error> {
        self.get("/v1/agents").await
    }

    pub async fn issue_agent_key(&self, agent: &str) -> Result<AgentKey, Error> {
        self.post(&format!("/v1/agents/{}/key", segment(agent)), &()).await
    }

    pub async fn tasks(&self, query: &TaskQuery) -> Result<Vec<TaskInfo>, Error> {
        self.get(&with_query("/v1/tasks", query)?).await
    }

    pub async fn start_task(&self, task: &StartTask) -> Result<TokenReply, Error> {
        self.post("/v1/tasks", task).await
    }

    /// Only the user who started a task can renew it.
    pub async fn renew_task(&self, id: &str, ttl: Option<u64>) -> Result<TokenReply, Error> {
        self.post(&format!("/v1/tasks/{}/renew", segment(id)), &RenewTask { ttl }).await
    }

    pub async fn end_task(&self, id: &str) -> Result<KillReceipt, Error> {
        self.call(Method::DELETE, &format!("/v1/tasks/{}", segment(id))).reply().await
    }

    pub async fn approvals(&self, query: &ApprovalQuery) -> Result<Vec<Approval>, Error> {
        self.get(&with_query("/v1/approvals", query)?).await
    }

    pub async fn approval(&self, id: &str) -> Result<Approval, Error> {
        self.get(&format!("/v1/approvals/{}", segment(id))).await
    }

    pub async fn approve(&self, id: &str, answer: &Answer) -> Result<Approval, Error> {
        self.post(&format!("/v1/approvals/{}/approve", segment(id)), answer).await
    }

    pub async fn reject(&self, id: &str, answer: &Answer) -> Result<Approval, Error> {
        self.post(&format!("/v1/approvals/{}/reject", segment(id)), answer).await
    }

    pub async fn kill(&self, kill: &Kill) -> Result<KillReceipt, Error> {
        self.post("/v1/kill", kill).await
    }

    pub async fn revive(&self, revive: &Revive) -> Result<Revived, Error> {
        self.post("/v1/revive", revive).await
    }

    pub async fn remove_canary(&self, name: &str) -> Result<crate::Canary, Error> {
        self.call(Method::DELETE, &format!("/v1/canaries/{}", segment(name))).reply().await
    }

    pub async fn audit(&self, query: &AuditQuery) -> Result<AuditPage, Error> {
        let wait = Duration::from_secs(query.wait.unwrap_or(0));
        self.call(Method::GET, &with_query("/v1/audit", query)?).waiting(wait).reply().await
    }

    pub async fn verify_audit(&self) -> Result<AuditVerified, Error> {
        self.call(Method::GET, "/v1/audit/verify").waiting(Duration::from_secs(600)).reply().await
    }

    /// Any other `GET` of the control API.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.call(Method::GET, path).reply().await
    }

    /// Any other `POST` of the control API.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.call(Method::POST, path).json(body).reply().await
    }

    /// As [`Self::get`], for a reply that is not one JSON value.
    pub async fn get_bytes(&self, path: &str) -> Result<bytes::Bytes, Error> {
        self.call(Method::GET, path).bytes().await
    }

    /// As [`Self::post`], for a body that is not JSON.
    pub async fn post_bytes<T: DeserializeOwned>(&self, path: &str, body: Vec<u8>) -> Result<T, Error> {
        self.call(Method::POST, path).body("application/octet-stream", Ok(body)).reply().await
    }

    fn call(&self, method: Method, path: &str) -> Call<'_> {
        self.transport.call(method, path).bearer(self.key.expose_secret())
    }
}

fn with_query(path: &str, query: &impl Serialize) -> Result<String, Error> {
    Ok(format!("{path}?{}", serde_urlencoded::to_string(query).map_err(malformed)?))
}
