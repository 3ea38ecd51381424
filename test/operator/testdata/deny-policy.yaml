# Makes the API server deny a write that the operator needs for the second shard, which aborts its reconcile.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: trial-deny}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps]}
  validations:
    - expression: "object.metadata.name != 'chi-trial-deploy-confd-main-1-0'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: trial-deny}
spec: {policyName: trial-deny, validationActions: [Deny]}
