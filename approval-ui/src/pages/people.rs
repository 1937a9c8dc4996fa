//! Users, for an admin.

use askama::Template;
use axum::extract::{Query, State};
use axum::{Extension, Form};
use keyleash_sdk::Code;
use serde::Deserialize;

use crate::guard::Viewer;
use crate::reply::{Page, Section, Then};
use crate::routes::Broker;
use crate::{Failure, Person, Result, filters};

#[derive(Deserialize)]
pub struct Chosen {
    name: String,
}

#[derive(Template)]
#[template(path = "people.html")]
struct People {
    people: Vec<Person>,
}

#[derive(Template)]
#[template(path = "invitation.html")]
struct Invitation {
    name: String,
    link: String,
}

#[derive(Template)]
#[template(path = "removal.html")]
struct Removal {
    person: Person,
}

pub async fn page(State(broker): State<Broker>, Extension(viewer): Extension<Viewer>) -> Page {
    viewer.page(&broker, Some(Section::PEOPLE), "People", People { people: broker.people().await? })
}

pub async fn invite(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Form(Chosen { name }): Form<Chosen>,
) -> Result<Then> {
    Then::show(Invitation { link: broker.invite(&viewer.user, &name).await?, name })
}

pub async fn confirm_removal(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Query(Chosen { name }): Query<Chosen>,
) -> Page {
    let person = broker.people().await?.into_iter().find(|person| person.user.name == name);
    let person = person.ok_or_else(|| Failure::new(Code::NotFound, "there is no such user"))?;
    viewer.page(&broker, Some(Section::PEOPLE), "Remove a user", Removal { person })
}

pub async fn remove(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Form(Chosen { name }): Form<Chosen>,
) -> Result<Then> {
    broker.remove_user(&viewer.user, &name).await?;
    Ok(Then::go("/people"))
}
