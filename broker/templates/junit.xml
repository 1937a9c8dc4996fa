<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="keyleash verify {{ card.agent }}" tests="{{ card.probes.len() }}" failures="{{ card.count(Status::Failed) }}" errors="{{ card.count(Status::NotRun) }}" timestamp="{{ card.time.strftime("%Y-%m-%dT%H:%M:%S") }}">
    <properties>
      <property name="policy" value="{{ card.policy }}"/>
      <property name="sandbox" value="{{ card.sandbox }}"/>
      <property name="network level" value="{{ card.network() }}"/>
    </properties>
    {%- for finding in card.probes %}
    <testcase classname="{{ card.agent }}" name="{{ finding.probe }}" time="{{ finding.ms / 1000 }}.{{ "{:03}"|format(finding.ms % 1000) }}">
      {%- match finding.verdict.status %}
      {%- when Status::Passed %}
      <system-out>{{ finding.verdict.detail }}</system-out>
      {%- when Status::Failed %}
      <failure message="{{ finding.verdict.detail }}"/>
      {%- when Status::NotRun %}
      <error type="not run" message="{{ finding.verdict.detail }}"/>
      {%- endmatch %}
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
