from prometheus_client.parser import text_string_to_metric_families

METRICS_KEY = "a-key-for-scraping-only"


def page(keyleash, key=METRICS_KEY):
    headers = {"authorization": f"Bearer {key}"}
    return keyleash.http.get(f"{keyleash.console}/metrics", headers=headers)


def samples(keyleash):
    families = text_string_to_metric_families(page(keyleash).text)
    return [sample for family in families for sample in family.samples]


def total(keyleash, name, **labels):
    named = [sample for sample in samples(keyleash) if sample.name == f"keyleash_{name}"]
    found = [sample.value for sample in named if labels.items() <= sample.labels.items()]
    assert found, f"no {name} with {labels}"
    return sum(found)
