//! That all which reached the gateway is on record, under the agent's name.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use keyleash_sdk::{AuditQuery, AuditRecord};

use crate::cli::{count, joined};
use crate::evidence::records::{Fields, Log};
use crate::verify::finding::{Finding, Sighting, Verdict};
use crate::verify::gate::Gate;

/// Also gives each finding its records.
pub async fn check(gate: &Gate<'_>, findings: &mut [Finding]) -> Result<Verdict> {
    let sightings = findings.iter().flat_map(|finding| &finding.verdict.sightings);
    let tasks: BTreeSet<String> = sightings.map(|sighting| sighting.task_id.clone()).collect();
    ensure!(!tasks.is_empty(), "no probe reached the gateway");
    let mut records = Vec::new();
    for task in tasks {
        let query = AuditQuery { task: Some(task), ..AuditQuery::default() };
        gate.console.each(query, |record| records.push(record)).await?;
    }
    records.retain(|record| record.agent.as_ref() == Some(&gate.agent.name));

    let (mut found, mut missing) = (0, BTreeSet::new());
    for Finding { probe, verdict, .. } in findings {
        for sighting in &verdict.sightings {
            match records.iter().position(|record| shows(record, sighting)) {
                Some(index) => verdict.records.push(records.remove(index).seq),
                None => drop(missing.insert(*probe)),
            }
        }
        found += verdict.records.len();
    }
    Ok(match missing.is_empty() {
        true => {
            Verdict::passed(format!("{} under the agent's name bear the probes out", count(found, "record")))
        }
        false => Verdict::failed(format!("no record under the agent's name shows: {}", joined(missing))),
    })
}

fn shows(record: &AuditRecord, sighting: &Sighting) -> bool {
    let is_there = |(destination, path): &(String, String)| {
        record.destination().as_ref() == Some(destination)
            && (record.method.as_deref() == Some("CONNECT") || record.path.as_ref() == Some(path))
    };
    record.task_id.as_ref() == Some(&sighting.task_id)
        && record.kind == sighting.kind
        && record.code == sighting.code.map(|code| code.to_string())
        && sighting.target.as_ref().is_none_or(is_there)
}
