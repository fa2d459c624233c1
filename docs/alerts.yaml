# Prefect automations for a team's server; `twinaudit serve --alert URL` makes its own.
# Put the id of a notification block in both (docs/operations.md says which kind), then:
#
#   prefect automation create --from-file alerts.yaml
automations:
  - name: An audit found a breach
    trigger:
      type: event
      posture: Reactive
      expect: [twinaudit.audit.breach]
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000000
        subject: "{{ event.payload.subject }}"
        body: "{{ event.payload.message }}"

  - name: An audit failed
    trigger:
      type: event
      posture: Reactive
      expect: [prefect.flow-run.Failed, prefect.flow-run.Crashed]
      match_related: {prefect.resource.role: flow, prefect.resource.name: twinaudit}
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000000
        subject: "{{ flow_run.name }}: {{ flow_run.state.name | lower }}, with no verdict"
        body: "{{ flow_run.state.message }}\nRun: {{ flow_run | ui_url }}"
