# Installs routedlb on the hosts of a routed_lb inventory, one at a time, and stops at the first that is harmed:
#
#   ansible-playbook -i inventory.yaml playbook.yaml
#
# docs/installing.md lists the variables. Do not pass vars.yaml with -e: it is copied, not parsed.
- name: Deploy routedlb
  hosts: all
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
    lb_file: "{{ [lookup('env', 'PWD'), routedlb_vars | default(inventory_dir ~ '/vars.yaml') | expanduser] | path_join }}"
    package_path: "{{ [lookup('env', 'PWD'), routedlb_package | default(playbook_dir ~ '/../../dist') | expanduser] | path_join }}"
    in_force: /etc/routedlb/config.yaml
    # Beside the real one, so that relative paths in it mean the same.
    incoming: /etc/routedlb/incoming.yaml
    earlier: /etc/routedlb/earlier.yaml
  tasks:
    - name: Leave hosts that are no load balancer
      ansible.builtin.meta: end_host
      when: config is not defined

    - name: Look at the host
      ansible.builtin.import_tasks: tasks/survey.yaml

    - name: Install the package
      ansible.builtin.import_tasks: tasks/install.yaml

    - name: Put the file in force
      block:
        - name: Check the file
          ansible.builtin.import_tasks: tasks/check.yaml
        - name: Switch to the file
          ansible.builtin.import_tasks: tasks/switch.yaml
      always:
        - name: Remove the copies
          ansible.builtin.file:
            path: "{{ item }}"
            state: absent
          loop: ["{{ incoming }}", "{{ earlier }}"]
          changed_when: false
